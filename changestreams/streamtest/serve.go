package streamtest

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/internal/retry"
)

// serveStream runs one change stream query from its arrival to its end.
func (s *Server) serveStream(request *sqlRequest, st statement, out grpc.ServerStream) error {
	ctx, fail := context.WithCancelCause(out.Context())
	defer fail(nil)
	q, err := s.parseQuery(ctx, request, st)
	if err != nil {
		return err
	}
	r := &reader{server: s, fail: fail, woken: make(chan struct{}, 1)}
	hook, err := s.receive(r, q, request.GetSession())
	if err != nil {
		return err
	}
	defer s.release(r)
	if hook != nil {
		r.fault = hook(r.query)
	}
	if r.fault == (Fault{}) {
		r.fault = s.config.Faults.draw(r.random)
	}
	metadata := s.streamMetadata(q.Placement, request)
	r.sender = sender{out: out, metadata: metadata, faults: &s.config.Faults, random: r.random}
	err = r.serve(ctx, request)
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	return err
}

func (s *Server) randomForCall() randomSource {
	s.queryCount++
	return newRandomSource(s.config.Seed, s.queryCount)
}

func (s *Server) receive(r *reader, q Query, session string) (hook func(Query) Fault, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q.Received, q.Role = s.clock.now().time(), s.roles[session]
	s.queries = append(s.queries, q)
	if err := s.admit(session); err != nil {
		return nil, err
	}
	if err := s.schema.accessOf(q.Role).checkStreamQuery(&s.config, q.Placement); err != nil {
		return nil, err
	}
	r.query, r.random = q, s.randomForCall()
	s.readers[r] = struct{}{}
	return s.intercept, nil
}

func (s *Server) release(r *reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.readers, r)
	if p := r.partition; p != nil {
		p.readers = slices.DeleteFunc(p.readers, func(other *reader) bool { return other == r })
	}
}

func (r *reader) serve(ctx context.Context, request *sqlRequest) error {
	if err := retry.Sleep(ctx, r.fault.Delay); err != nil {
		return err
	}
	if r.fault.Refuse != nil {
		return r.fault.Refuse
	}
	if err := r.open(request); err != nil {
		return err
	}
	if r.query.Initial {
		if err := r.server.await(ctx, instantOf(r.query.Start)); err != nil {
			return err
		}
		r.partition = r.server.listPartitions(r.query)
	}
	return r.run(ctx)
}

func (r *reader) open(request *sqlRequest) (err error) {
	s, q := r.server, r.query
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkArguments(q); err != nil {
		return err
	}
	if err := checkStrongRead(request.GetTransaction()); err != nil {
		return err
	}
	r.cursor = position{at: instantOf(q.Start)}
	if s.config.Faults.ReorderedTies && !s.config.Mutable && r.random.oneIn(2) {
		// Only a timestamp that can gain no more transactions is reversed.
		r.reverseBefore = max(s.clock.lastCommit, s.clock.sealed+1)
	}
	if q.Resumed {
		if err := r.resume(request.GetResumeToken()); err != nil {
			return err
		}
	}
	if s.config.Faults.UnknownRecords {
		r.unknownRecord = s.form.encode(&futureRecord{})
	}
	if q.Initial {
		return nil
	}
	r.partition, err = s.partitionFor(q)
	if err == nil {
		r.partition.readers = append(r.partition.readers, r)
	}
	return err
}

// listPartitions answers the initial query, as a partition that holds only its closing records.
func (s *Server) listPartitions(q Query) *partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := instantOf(q.Start)
	at := start
	// A resumed call must repeat the first one's timestamp, so the delay may not depend on the clock.
	if late := start.add(time.Microsecond).wholeMicroseconds(); s.config.Faults.LateInitialStart && late <= q.end() {
		at = s.clock.seal(late)
	}
	var tokens []string
	for _, p := range s.stream.partitions {
		if p.placement == q.Placement && p.start <= start && start < p.end {
			tokens = append(tokens, p.token)
			if i := p.search(start); i < len(p.entries) {
				at = min(at, p.entries[i].at)
			}
		}
	}
	list := &partition{start: start, end: at, withheld: true}
	e := s.newEvent(at)
	e.write(list, true, e.announce(tokens, nil)...)
	return list
}
