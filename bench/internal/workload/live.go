package workload

import (
	"sync"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

// Settling lets a reader finish starting before the load does.
const Settling = time.Second

// LiveChanges is how many changes a live workload commits, with its closing one.
func (s Spec) LiveChanges() int { return s.Changes + 1 }

// Drive waits until every partition has been queried, and then commits inserts in real time.
func (s Spec) Drive(server *streamtest.Server, tell func(Event)) {
	queried := whenAllQueried(server, s.Partitions)
	tell(Event{Manifest: s.Describe(server), Mark: Mark{Time: server.Now()}})
	<-queried
	time.Sleep(Settling)

	g, began := newGenerator(s), server.Now()
	var changes tally.Tally
	commit := func() {
		record := g.oneInsert().DataChangeRecord
		changes.Add(tally.Mod(server.Commit(record), record.Mods[0]))
	}
	tell(Event{})
	for i, churns := 0, 0; i < s.Changes; i++ {
		due := s.Live * time.Duration(i) / time.Duration(s.Changes)
		time.Sleep(time.Until(began.Add(due)))
		commit()
		if s.ChurnEvery > 0 && int(due/s.ChurnEvery) > churns {
			churns++
			churn(server, s.Partitions)
		}
	}
	time.Sleep(time.Until(began.Add(s.Live)))
	tell(Event{})
	// The reader exits at the closing change, and its CPU time must be read before that.
	time.Sleep(Settling / 10)
	commit()

	last := Event{Mark: Mark{Time: server.Now(), Changes: changes}}
	for _, q := range server.Queries() {
		if q.Initial && q.Start.After(began) && q.Start.Before(last.Mark.Time) {
			last.Listings++
		}
	}
	tell(last)
}

func whenAllQueried(server *streamtest.Server, partitions int) <-chan struct{} {
	var mu sync.Mutex
	seen, all := map[string]bool{}, make(chan struct{})
	server.Intercept(func(q streamtest.Query) streamtest.Fault {
		mu.Lock()
		defer mu.Unlock()
		if !q.Initial && !seen[q.Token] {
			seen[q.Token] = true
			if len(seen) == partitions {
				close(all)
			}
		}
		return streamtest.Fault{}
	})
	return all
}

// churn splits and merges the oldest partitions in turn, so that their number stays about the same.
func churn(server *streamtest.Server, usual int) {
	if live := server.Partitions(); len(live) > usual {
		server.Merge(live[0], live[1])
	} else {
		server.Split(live[0])
	}
}
