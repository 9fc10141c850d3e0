package integration

import (
	"encoding/json"
	"flag"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var v1Binary = flag.String("v1-binary", "", "a build of commit d859b7f, with which to make testdata/v1/stored again")

func TestGenerateWhatVersion1Stored(t *testing.T) {
	if *v1Binary == "" {
		t.Skip("this rewrites fixtures, and only when given -v1-binary")
	}
	// Each map gives the documents that some collections hold once the job has done all that it can.
	v1Log.generate(t, nil, map[string]int{"changes": 4, "spanbeam_dead_letters": 3})
	v1Mirror.generate(t, v1MirrorBackfill, map[string]int{
		"Customers_live": 18, "Orders": v1PageOfRows + 2, "Parcels": 3, "spanbeam_dead_letters": 2,
	})
	sessions := []backfillStatus{{Table: "Sessions", Rows: 2, Done: true}}
	v1ExpiredByLifetime.generate(t, sessions, map[string]int{"Sessions": 0})
	v1ExpiredByRule.generate(t, sessions, map[string]int{"Sessions": 2, "Sessions_live": 1})
}

var v1MirrorBackfill = []backfillStatus{
	{Table: "Customers", Rows: 19, Done: true}, {Table: "Orders", Rows: v1PageOfRows}, {Table: "Parcels"},
}

// generate runs the job with version 1 until it is stuck, stops it, and saves what it stored.
func (j v1Job) generate(t *testing.T, backfill []backfillStatus, counts map[string]int) {
	spanner := j.simulate(t, streamtest.Config{
		Faults: streamtest.Faults{ClockSkew: time.Until(v1Ran)},
		Wrap:   func(inner spannerpb.SpannerServer) spannerpb.SpannerServer { return onePageOfOrders{inner} },
	})
	// With no heartbeat, the first partition holds the position at its last change.
	first := spanner.Partitions()[0]
	spanner.Intercept(func(q streamtest.Query) streamtest.Fault {
		return streamtest.Fault{NoHeartbeats: q.Token == first}
	})
	stored := newTarget(t)
	if j.refusing != "" {
		stored.refuseStatus(j.refusing)
	}
	v1 := func(verb string, flags ...string) *process {
		arguments := slices.Concat([]string{verb}, spanner.flags(), stored.flags(), j.flags, flags)
		return startCommand(t, exec.Command(*v1Binary, arguments...))
	}

	run := v1("run", "--start", stamp(v1Start))
	run.await("its start", stored.passes(time.Time{}))
	status := func() (status jobStatus) {
		testenv.Check(t, json.Unmarshal([]byte(v1("status", "--json").exits(0).stdout.String()), &status))
		return status
	}
	run.await("the backfill's first table", func() error {
		tables := status().Backfill
		return testenv.Unless(backfill == nil || slices.Contains(tables, backfill[0]), "it is at %+v", tables)
	})
	for collection, count := range counts {
		run.await(collection, equals(count, stored.counter(collection)))
	}
	run.signal(syscall.SIGTERM).exits(0)
	testenv.Equal(t, status().Backfill, backfill, cmpopts.EquateEmpty())
	testenv.Equal(t, status().Position, v1Position)
	writeFixture(t, j.fixturePath(), v1Fixture{status(), stored.dump()})
}

// onePageOfOrders never answers for the second page of the table Orders.
type onePageOfOrders struct{ spannerpb.SpannerServer }

func (s onePageOfOrders) StreamingRead(
	request *spannerpb.ReadRequest, out spannerpb.Spanner_StreamingReadServer,
) error {
	if request.GetTable() != "Orders" {
		return s.SpannerServer.StreamingRead(request, out)
	}
	if len(request.GetKeySet().GetRanges()) > 0 {
		<-out.Context().Done()
		return out.Context().Err()
	}
	// Version 1 saves its progress only between bundles, which last a second.
	time.Sleep(2 * time.Second)
	return s.SpannerServer.StreamingRead(request, out)
}
