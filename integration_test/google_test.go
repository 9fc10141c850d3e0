package integration

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

// emulated is a database of Google's emulator, with the stream "everything".
type emulated struct {
	*spanner.Client
	t *testing.T
	// start is after the stream was made.
	start time.Time
}

var dialects = map[string]bool{"GoogleSQL": false, "PostgreSQL": true}

func emulate(t *testing.T, postgres bool, tables ...string) emulated {
	return emulateWithRows(t, postgres, tables, nil)
}

// emulateWithRows stores rows before the stream is made, so that the emulator need not scan them at each poll of it.
func emulateWithRows(t *testing.T, postgres bool, tables []string, rows []*spanner.Mutation) emulated {
	path, err := google.CreateDatabase(t.Context(), postgres, tables...)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, google.DropDatabase(context.Background(), path)) })
	client, err := google.Client(t.Context(), path)
	testenv.Check(t, err)
	t.Cleanup(client.Close)
	e := emulated{Client: client, t: t}
	for some := range slices.Chunk(rows, 1000) {
		e.apply(some...)
	}
	testenv.Check(t, google.UpdateDDL(t.Context(), path, "CREATE CHANGE STREAM everything FOR ALL"))
	e.start = e.apply()
	return e
}

func (e emulated) apply(mutations ...*spanner.Mutation) time.Time {
	at, err := e.Apply(context.Background(), mutations)
	if err != nil {
		e.t.Error(err)
	}
	return at
}

func (e emulated) source() transforms.Source {
	return transforms.Source{Database: e.DatabaseName(), Stream: "Everything", Emulator: google.Addr()}
}

func (e emulated) flags() []string {
	return []string{"--database", e.DatabaseName(), "--stream", "Everything"}
}

func counterTable(postgres bool) string {
	if postgres {
		return "CREATE TABLE counters (id bigint PRIMARY KEY, n bigint)"
	}
	return "CREATE TABLE counters (id INT64, n INT64) PRIMARY KEY (id)"
}

// counting writes steadily. Each change sets n to the next number, so the log can be checked without trusting its ids.
type counting struct {
	emulated
	finish func()

	mu   sync.Mutex
	n    int64
	last time.Time
}

func (e emulated) count(pause time.Duration) *counting {
	c := &counting{emulated: e}
	c.finish = inBackground(e.t, func(ctx context.Context) {
		for n := int64(0); ctx.Err() == nil; n += 2 {
			columns := []string{"id", "n"}
			at := e.apply(
				spanner.InsertOrUpdate("counters", columns, []any{n % 50, n}),
				spanner.InsertOrUpdate("counters", columns, []any{n%50 + 1, n + 1}))
			c.mu.Lock()
			c.n, c.last = n+2, at
			c.mu.Unlock()
			time.Sleep(pause)
		}
	})
	return c
}

func (c *counting) changes() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int(c.n)
}

// stop returns the last commit's time.
func (c *counting) stop() time.Time {
	c.finish()
	return c.last
}

func (c *counting) wantEachStoredOnce(log []bson.Raw) {
	c.t.Helper()
	times := map[int64]int{}
	for _, document := range log {
		times[document.Lookup("new", "n").Int64()]++
	}
	for n := range c.n {
		if times[n] != 1 {
			c.t.Fatalf("change %d of %d is stored %d times", n, c.n, times[n])
		}
	}
	if int64(len(log)) != c.n || c.n == 0 {
		c.t.Fatalf("%d documents for %d changes", len(log), c.n)
	}
	c.t.Logf("%d changes, each stored once", c.n)
}
