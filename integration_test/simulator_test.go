package integration

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

// simulated is a simulator, and a time before anything happened in it.
type simulated struct {
	*streamtest.Server
	start time.Time
}

func simulate(t *testing.T, config streamtest.Config) simulated {
	server, err := streamtest.Start(config)
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	return simulated{server, server.Now()}
}

func (s simulated) source() transforms.Source {
	return transforms.Source{Database: s.Database(), Stream: s.Stream(), Emulator: s.Addr()}
}

func (s simulated) flags() []string {
	return []string{"--emulator", s.Addr(), "--database", s.Database(), "--stream", s.Stream()}
}

func (s simulated) trade(t *testing.T, shop streamtest.Shop) (closeShop func()) {
	return inBackground(t, func(ctx context.Context) { s.RunShop(ctx, shop) })
}

// awaitCommits waits for a running shop to commit n more transactions.
func (s simulated) awaitCommits(t *testing.T, n int) {
	t.Helper()
	from := s.Now()
	testenv.Eventually(t, "the shop's commits", reaches(n, func() int {
		transactions := map[string]bool{}
		for _, change := range s.Changes() {
			if change.CommitTimestamp.After(from) {
				transactions[change.TransactionID] = true
			}
		}
		return len(transactions)
	}))
}

// read starts a pipeline that collects changes from the simulator's start.
func (s simulated) read(t *testing.T, runner string, options ...transforms.ReadOption) (*running, *bag[cs.Change]) {
	var changes bag[cs.Change]
	return launch(t, runner, func(scope beam.Scope, with readOptions) {
		options = append(with(quickHeartbeat, transforms.WithStart(s.start)), options...)
		changes.collect(scope, changesOf(scope, transforms.ReadChangeStream(scope, s.source(), options...))...)
	}), &changes
}

func row(id int64) cs.Builder {
	return cs.Build(cs.Insert, "Parcels").Key(cs.Col("Id", cs.Int64(id))).New(cs.Col("Kg", cs.Float64(2.5)))
}

// put writes a transaction of one row to a partition.
func (s simulated) put(token string, at time.Time, id int64) {
	s.Append(token, row(id).At(at).Transaction(rand.Text(), 0, 1).Record())
}

// soon returns a commit time that no query has passed yet.
func (s simulated) soon() time.Time { return s.Now().Add(time.Millisecond).Truncate(time.Microsecond) }

// second returns a whole second of the recent past, for scripting.
func (s simulated) second(n int) time.Time {
	return s.start.Truncate(time.Second).Add(time.Duration(n-200) * time.Second)
}
