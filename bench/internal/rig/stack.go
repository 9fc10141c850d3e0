package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

const (
	// The stack never says that it is done. It is, once MongoDB has had no write for stackQuiet and holds a right copy.
	stackQuiet = time.Second
	// A copy that is still wrong after stackPatience with no write stays wrong.
	stackPatience = time.Minute
	stackPoll     = 10 * time.Millisecond
)

// stack is one subject's Kafka, with a source of its own. Its connectors take
// seconds to start, so they are kept, and the source gives its workload again for each round.
type stack struct {
	kafka
	subject Subject
	source  *source
	mongo   *mongoServer
	db      database
	restore func()
}

// startStack returns once the JVMs are warm.
func (r *Rig) startStack(ctx context.Context, subject Subject) (err error) {
	if spec := subject.Workload; spec.Postgres || spec.Mutable || !spec.WholeRows {
		return errors.New("the stack is set up only for an immutable GoogleSQL stream of whole rows")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*r.timeout)
	defer cancel()
	s := &stack{subject: subject, mongo: r.mongo, restore: func() {}}
	if s.source, err = startSource(ctx, subject.Workload, "-empty"); err != nil {
		return err
	}
	if err := r.connect(ctx, s); err != nil {
		s.stop()
		return err
	}
	for warm := int64(0); warm < int64(r.warmUp); {
		sample, err := s.round(ctx)
		if err != nil {
			s.stop()
			return fmt.Errorf("warming up: %w", err)
		}
		warm += sample.Changes
	}
	r.stacks[subject] = s
	return nil
}

func (r *Rig) connect(ctx context.Context, s *stack) (err error) {
	task := s.source.task(s.subject.Job, s.source.ready, time.Time{})
	if s.db, err = r.mongo.newDatabase(ctx, s.subject, &task); err != nil {
		return err
	}
	if s.restore, err = r.slowServers(ctx, s.subject, s.source, &task); err != nil {
		return err
	}
	path := strings.Split(task.Database, "/")
	s.stackSettings = stackSettings{
		Spanner: task.Addr, Project: path[1], Instance: path[3], Database: path[5], Stream: task.Stream,
		Start: task.Start.UTC().Format(time.RFC3339Nano), Tables: task.Tables,
		MongoURI: task.MongoURI, MongoDB: task.MongoDB, LogCollection: stored.LogCollection, Key: workload.Key,
	}
	if err := r.startKafka(ctx, &s.kafka); err != nil {
		return err
	}
	for _, name := range connectors {
		if err := s.addConnector(ctx, name, string(task.Job)); err != nil {
			return err
		}
	}
	return nil
}

// measure has the connectors run only for its round, since even idle ones take CPU from other subjects.
func (s *stack) measure(ctx context.Context) (Sample, error) {
	if err := s.resume(ctx); err != nil {
		return Sample{}, err
	}
	sample, err := s.round(ctx)
	return sample, cmp.Or(err, s.pause(ctx))
}

// round empties the target, and has the stack store the workload once.
func (s *stack) round(ctx context.Context) (Sample, error) {
	if err := s.db.reset(ctx, s.subject); err != nil {
		return Sample{}, err
	}
	if _, err := s.deliver(ctx, workload.HoldPreloaded); err != nil {
		return Sample{}, fmt.Errorf("filling the target: %w", err)
	}
	if s.subject.Job == protocol.Log && s.subject.Workload.Preloaded > 0 {
		if err := s.db.reset(ctx, s.subject); err != nil {
			return Sample{}, err
		}
	}
	return s.deliver(ctx, workload.HoldChanges)
}

// deliver measures from the release of what the source holds to the last write of a right copy.
func (s *stack) deliver(ctx context.Context, hold workload.Action) (Sample, error) {
	held, err := s.source.ask(ctx, workload.Request{Action: hold})
	if err != nil {
		return Sample{}, err
	}
	first, err := s.read(ctx)
	if err != nil {
		return Sample{}, err
	}
	_, err = s.source.ask(ctx, workload.Request{Action: workload.Release})
	if err != nil || held.Mark.Changes.Count == 0 {
		return Sample{}, err
	}
	last, err := s.awaitCopy(ctx, first, held.Mark)
	return Sample{
		Changes: held.Mark.Changes.Count, CPU: last.cpu - first.cpu, MongoCPU: last.mongoCPU - first.mongoCPU,
		Wall: last.at.Sub(first.at), Peak: last.peak,
	}, err
}

// awaitCopy returns the first reading after the stack's last write.
func (s *stack) awaitCopy(ctx context.Context, first stackReading, end workload.Mark) (stackReading, error) {
	last, checked, wrong := first, first.written, errors.New("the stack wrote nothing")
	for {
		now, err := s.read(ctx)
		if err = cmp.Or(err, sleep(ctx, stackPoll)); err != nil {
			return last, err
		}
		switch quiet := now.at.Sub(last.at); {
		case now.written != last.written:
			last = now
		case quiet > stackQuiet && checked != last.written:
			if wrong = s.subject.check(ctx, protocol.Result{}, s.db, end); wrong == nil {
				return last, nil
			}
			checked = last.written
			if err := s.failure(ctx); err != nil {
				return last, err
			}
		case quiet > stackPatience:
			return last, cmp.Or(s.failure(ctx), wrong)
		}
	}
}

// stackReading is what the stack and MongoDB have done so far.
type stackReading struct {
	at            time.Time
	cpu, mongoCPU time.Duration
	peak          int64
	// written is the place of MongoDB's last write in its oplog.
	written bson.Timestamp
}

func (s *stack) read(ctx context.Context) (now stackReading, err error) {
	if now.written, err = s.mongo.lastWrite(ctx); err != nil {
		return now, err
	}
	now.at, now.mongoCPU = time.Now(), s.mongo.cpu()
	now.cpu, now.peak, err = s.usage()
	return now, err
}

func (s *stack) stop() {
	s.kafka.stop()
	s.restore()
	s.source.stop()
	if s.db.Database != nil {
		s.db.drop(context.Background())
	}
}
