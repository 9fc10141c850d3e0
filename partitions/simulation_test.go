package partitions

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

var (
	seeds     = flag.Int("seeds", 2000, "how many histories to simulate")
	firstSeed = flag.Int("first-seed", 0, "the seed to start from")
)

// TestSimulation reads random histories with random lanes, windows, faults,
// checkpoints, failed bundles and restarts. Every change must be emitted
// once, and never behind the frontier. No partition may have more queries than Spanner allows.
func TestSimulation(t *testing.T) {
	if testing.Short() {
		*seeds = min(*seeds, 200)
	}
	changes, shared := 0, 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		s := newSimulation(uint64(seed), false)
		if s.run() != nil {
			s = newSimulation(uint64(seed), true)
			err := s.run()
			t.Fatalf("%s\nseed %d: %v", strings.Join(s.trace, "\n"), seed, err)
		}
		changes += len(s.delivered)
		if s.mostSharers >= 3 {
			shared++
		}
	}
	if shared < *seeds/20 {
		t.Fatalf("three lanes read one partition at once in only %d of %d histories", shared, *seeds)
	}
	if changes < *seeds {
		t.Fatalf("only %d changes in %d histories", changes, *seeds)
	}
	t.Logf("%d histories, %d changes; in %d, three or more lanes read one partition at once", *seeds, changes, shared)
}

type simulation struct {
	r       *rand.Rand
	history *history
	plan    Plan
	now     instant
	lanes   []*simulatedLane
	digests map[time.Time]int64

	faultRate float64
	// capped refuses an end more than 30 minutes after the start.
	capped bool
	// restarts is how many more times the whole job may be killed.
	restarts  int
	delivered map[*changestreams.DataChangeRecord]int
	// mostSharers is the most rotating lanes that had queries on one partition at once.
	mostSharers int

	tracing bool
	trace   []string
}

type simulatedLane struct {
	*Lane
	open []*openQuery
	// A bundle's output counts only once it is committed with its checkpoint.
	bundle     []*changestreams.DataChangeRecord
	checkpoint []byte
	committed  instant
	// watermark is the highest frontier since the bundle's start.
	watermark instant
}

type openQuery struct {
	*query
	unsent  []changestreams.Record
	sent    instant
	started bool
}

func newSimulation(seed uint64, tracing bool) *simulation {
	r := rand.New(rand.NewPCG(seed, 1))
	s := &simulation{r: r, tracing: tracing, faultRate: r.Float64() * 0.15, restarts: r.IntN(3)}
	s.delivered = map[*changestreams.DataChangeRecord]int{}
	s.plan.Placements = []string{"", "eu"}[:1+r.IntN(8)/7]
	s.history = newHistory(r, s.plan.Placements)
	s.capped = s.history.mutable && r.IntN(3) == 0

	onGrain := func(from instant) instant {
		return from.plus(time.Duration(r.Int64N(int64(s.history.last-from)+1)) / grain * grain)
	}
	start := min(onGrain(origin), onGrain(origin))
	s.plan.End = max(onGrain(start), onGrain(start)).time()
	if s.history.mutable && start > origin {
		start = start.betweenMicroseconds() // Spanner cannot list a partition at the instant of its end record
	}
	s.plan.Start, s.plan.FirstStart, s.plan.Heartbeat = start.time(), true, time.Second
	s.now = onGrain(start).plus(time.Microsecond)
	s.startJob()
	return s
}

func (s *simulation) startJob() {
	s.plan.PlannedAt, s.plan.Lanes = s.now.time(), 1+s.r.IntN(4)
	if s.r.IntN(10) == 0 {
		s.plan.Lanes += maxSharers
	}
	s.plan.Rotate = s.r.IntN(4) > 0
	s.plan.Window = grain * time.Duration(1+s.r.IntN(1+s.r.IntN(40)))
	s.lanes, s.digests = nil, map[time.Time]int64{}
	s.note("start %+v", s.plan)
	for s.plan.Lane = 0; s.plan.Lane < s.plan.Lanes; s.plan.Lane++ {
		start := instantOf(s.plan.Start)
		s.lanes = append(s.lanes, &simulatedLane{Lane: NewLane(s.plan), committed: start, watermark: start})
	}
}

func (s *simulation) note(format string, args ...any) {
	if s.tracing {
		s.trace = append(s.trace, fmt.Sprintf(format, args...))
	}
}

func (s *simulation) run() error {
	start := instantOf(s.plan.Start)
	for step := 0; s.position() < s.plan.limit(); step++ {
		if step > 2_000_000 {
			return fmt.Errorf("stuck at %v", s.position())
		}
		if err := s.step(s.lanes[s.r.IntN(len(s.lanes))]); err != nil {
			return err
		}
	}
	for _, p := range s.history.partitions {
		for _, record := range p.records {
			data, ok := record.(*changestreams.DataChangeRecord)
			if !ok {
				continue
			}
			at := instantOf(data.CommitTimestamp)
			if wanted := start <= at && at < s.plan.limit(); wanted != (s.delivered[data] > 0) {
				return fmt.Errorf("%s of %v in %s was emitted %d times", data.ServerTransactionID, at, p.id.token,
					s.delivered[data])
			}
		}
	}
	return nil
}

// position is what a job would save.
func (s *simulation) position() instant {
	position := never
	for _, l := range s.lanes {
		position = min(position, l.committed)
	}
	return position
}

func (s *simulation) step(l *simulatedLane) error {
	// A lane's clock may be off by a minute either way.
	queries := l.queries(s.now + instant(s.r.IntN(3)-1)*instant(time.Minute))
	// A restored lane lists them in map order, and a seed must repeat.
	slices.SortFunc(queries, func(a, b *query) int {
		return cmp.Or(cmp.Compare(a.bound, b.bound), cmp.Compare(a.id.token, b.id.token))
	})
	for _, q := range queries {
		s.note("lane %d opens %q from %v to %v", l.plan.Lane, q.id.token, q.start, q.end)
		l.open = append(l.open, &openQuery{query: q, sent: q.start - 1})
		if err := s.checkQueries(q.id); err != nil {
			return err
		}
	}
	switch dice := s.r.IntN(1000); {
	case dice < 60 || len(l.open) == 0 && dice < 300:
		s.now = s.now.plus(time.Duration(s.r.Int64N(int64(grain/time.Microsecond))) * time.Microsecond)
	case dice < 120 || len(l.open) == 0:
		return s.commitBundle(l)
	case dice < 128:
		s.note("lane %d loses its bundle", l.plan.Lane)
		return s.restore(l)
	case dice < 130 && s.restarts > 0:
		s.restartJob()
	default:
		i := s.r.IntN(len(l.open))
		over, err := s.serve(l, l.open[i])
		if over {
			l.open = slices.Delete(l.open, i, i+1)
		}
		return err
	}
	return nil
}

// checkQueries holds rotating lanes to a partition's sharers, but for the window in which it began.
func (s *simulation) checkQueries(id partitionID) error {
	if id.token == "" || !s.plan.Rotate {
		return nil
	}
	queries, sharers := 0, 0
	for _, l := range s.lanes {
		before := queries
		for _, q := range l.open {
			if q.id == id && q.cursor.window.start >= s.history.find(id).start {
				queries++
			}
		}
		sharers += min(queries-before, 1)
	}
	s.mostSharers = max(s.mostSharers, sharers)
	if sharers > maxSharers || queries > maxSharers*maxOpenWindows {
		return fmt.Errorf("%d lanes have %d queries on %s", sharers, queries, id.token)
	}
	return nil
}

func (s *simulation) commitBundle(l *simulatedLane) error {
	for _, record := range l.bundle {
		s.delivered[record]++
		if s.delivered[record] > 1 && (!s.history.sharedTokens || len(s.lanes) == 1) {
			return fmt.Errorf("%s of %v was emitted twice", record.ServerTransactionID, record.CommitTimestamp)
		}
	}
	for _, digest := range l.TakeDigests() {
		if sum, ok := s.digests[digest.WindowStart]; ok && sum != digest.Sum {
			return fmt.Errorf("digests differ at %v", digest.WindowStart)
		}
		s.digests[digest.WindowStart] = digest.Sum
	}
	frontier := instantOf(l.Frontier().Time)
	if frontier < l.watermark || l.Done() != (frontier >= s.plan.limit()) {
		return fmt.Errorf("frontier %v after %v, done: %v", frontier, l.watermark, l.Done())
	}
	s.note("lane %d commits at %v", l.plan.Lane, frontier)
	l.bundle, l.checkpoint, l.committed, l.watermark = nil, l.Checkpoint(), frontier, frontier
	if s.r.IntN(4) == 0 {
		return s.restore(l)
	}
	return nil
}

func (s *simulation) restore(l *simulatedLane) (err error) {
	l.Lane, err = RestoreLane(l.plan, l.checkpoint)
	l.open, l.bundle, l.watermark = nil, nil, l.committed
	return err
}

// restartJob resumes from the saved position, and forgets all that came from it on.
func (s *simulation) restartJob() {
	s.restarts--
	if resume := ResumeAt(s.position().time()); resume.After(s.plan.Start) {
		s.plan.Start, s.plan.FirstStart = resume, false
	}
	for record := range s.delivered {
		if !record.CommitTimestamp.Before(s.plan.Start) {
			delete(s.delivered, record)
		}
	}
	s.startJob()
}

// serve plays Spanner for one step of a query, and reports whether the query is over.
func (s *simulation) serve(l *simulatedLane, q *openQuery) (bool, error) {
	end := func(how ending) (bool, error) {
		s.note("lane %d: %q ends (%d)", l.plan.Lane, q.id.token, how)
		return true, l.queryEnded(q.query, how)
	}
	switch {
	case q.start > q.end:
		return true, fmt.Errorf("a query from %v to %v", q.start, q.end)
	case q.start > s.now || s.r.Float64() < s.faultRate/2:
		return end(endedByTransientError)
	case s.capped && q.end > q.start.plus(30*time.Minute):
		return end(endedTooFarAhead)
	case q.id.token == "":
		l.listingReceived(q.query, s.history.aliveAt(s.r, q.start))
		return true, nil
	case s.r.Float64() < s.faultRate/2 && !q.closing && (!s.capped || q.cursor.cleanEnds == 0):
		return end(endedCleanly) // too early
	}
	p := s.history.find(q.id)
	if !q.started {
		if q.start < p.start || q.start > p.end {
			return end(endedOutsidePartition)
		}
		q.started, q.unsent = true, p.replay(s.r, q.start, q.end)
	}

	quietUntil := min(s.now, q.end)
	if len(q.unsent) > 0 {
		quietUntil = min(quietUntil, instantOf(q.unsent[0].Time()))
		if isData(q.unsent[0]) {
			quietUntil = min(quietUntil, instantOf(q.unsent[0].Time())-1)
		}
	}
	var record changestreams.Record
	switch due := len(q.unsent) > 0 && instantOf(q.unsent[0].Time()) <= s.now; {
	case due && (quietUntil <= q.sent || s.r.IntN(4) > 0):
		record, q.unsent = q.unsent[0], q.unsent[1:]
	case len(q.unsent) == 0 && (p.end <= q.end || q.end <= s.now):
		return end(endedCleanly)
	case quietUntil > q.sent:
		record = &changestreams.HeartbeatRecord{Timestamp: quietUntil.time()}
	default:
		return false, nil
	}
	q.sent = instantOf(record.Time())
	s.note("lane %d: %q sends %T %+v", l.plan.Lane, q.id.token, record, record)
	if s.r.IntN(8) == 0 {
		l.watermark = instantOf(l.Frontier().Time)
	}
	isNew, err := l.received(q.query, record)
	if data, ok := record.(*changestreams.DataChangeRecord); ok && isNew {
		l.bundle = append(l.bundle, data)
		if q.sent < l.watermark {
			return true, fmt.Errorf("a change of %v is behind the frontier %v", q.sent, l.watermark)
		}
	}
	return q.cursor.query != q.query, err
}
