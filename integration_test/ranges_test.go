package integration

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

// dividedRows is enough for a table to be divided.
const dividedRows = 12_000

// tableReads stands between a job and the simulator's tables.
type tableReads struct {
	spannerpb.SpannerServer
	// before may refuse a read of whole rows.
	before func(*spannerpb.ReadRequest) error
}

func (r tableReads) StreamingRead(request *spannerpb.ReadRequest, out spannerpb.Spanner_StreamingReadServer) error {
	if len(request.GetColumns()) > 1 && r.before != nil {
		if err := r.before(request); err != nil {
			return err
		}
	}
	return r.SpannerServer.StreamingRead(request, out)
}

// withLargeTable has only the table T, whose keys descend and lie in two runs far apart.
func withLargeTable(
	t *testing.T, faults streamtest.Faults, before func(*spannerpb.ReadRequest) error,
) (scene, simulated) {
	table := simulatedTable("T")
	table.Descending = table.Key
	s, source := onSimulator(t, streamtest.Config{
		Tables: []streamtest.Table{table}, Faults: faults,
		Wrap: func(server spannerpb.SpannerServer) spannerpb.SpannerServer { return tableReads{server, before} },
	})
	for i := range int64(dividedRows) {
		source.SeedRows("T", cs.Row{cs.Col("Id", cs.Int64(i+i%4/3<<50)), cs.Col("A", cs.String(fmt.Sprint("a", i)))})
	}
	return s, source
}

type savedRange struct {
	Slot, Rows   int
	Done         bool
	After, Until bson.RawValue
}

func (d target) ranges() []savedRange {
	var record struct{ Copy struct{ Ranges []savedRange } }
	for _, document := range d.documents("spanbeam_backfills") {
		testenv.Check(d.t, bson.Unmarshal(document, &record))
	}
	return record.Copy.Ranges
}

func (d target) rowsSaved() (rows int) {
	for _, r := range d.ranges() {
		rows += r.Rows
	}
	return rows
}

func (s scene) wantAllRows() {
	s.t.Helper()
	testenv.Equal(s.t, s.count("T_live"), dividedRows)
	s.spanbeam("verify --name ranges --mode mirror").prints(0, "12,000 rows")
}

const rangesJob = "--name ranges --mode mirror"

func TestLanesShareOneTable(t *testing.T) {
	s, _ := withLargeTable(t, streamtest.Faults{}, nil)
	s.catchUp(rangesJob, "--lanes 3").prints(0, "backfilled a table.* rows=12000 ")
	lanes := map[int]bool{}
	for _, r := range s.ranges() {
		if lanes[r.Slot%3] = true; !r.Done || r.After.Type != bson.TypeNull || r.Until.Type != bson.TypeNull {
			t.Errorf("a range is not done, or still has a key: %+v", r)
		}
	}
	testenv.Equal(t, len(lanes), 3)
	s.wantAllRows()

	// Each of verify's ranges is compared, from both sides.
	for id := 0; id < dividedRows; id += 2000 {
		s.edit("T", id, bson.M{"$set": bson.M{"A": "spoiled"}})
		s.edit("T", id+3, bson.M{"$set": bson.M{"A": "foreign"}})
	}
	s.spanbeam("verify", rangesJob).prints(1, "12 differences")
}

func TestEachRangeResumesWhereItWas(t *testing.T) {
	var pages atomic.Int64
	var failing atomic.Bool
	failing.Store(true)
	s, source := withLargeTable(t, streamtest.Faults{}, func(*spannerpb.ReadRequest) error {
		if failing.Load() && pages.Add(1) > 4 {
			return status.Error(codes.Unavailable, "no more pages")
		}
		return nil
	})
	run := s.start(rangesJob, "--audit-rate 0")
	run.await("several ranges' progress", func() error {
		saved := s.rowsSaved()
		return testenv.Unless(saved > 2000 && saved == s.count("T"), "%d rows are saved as stored", saved)
	})
	run.kill()
	failing.Store(false)
	left, before := dividedRows-s.rowsSaved(), source.Usage().RowsRead
	s.catchUp(rangesJob, "--lanes 2 --audit-rate 0").prints(0, "backfilled a table.* rows=12000 ")
	testenv.Equal(t, source.Usage().RowsRead-before, left)
	s.wantAllRows()
}

func TestProgressOfAnUndividedTableResumes(t *testing.T) {
	s, _ := withLargeTable(t, streamtest.Faults{}, nil)
	s.catchUp(rangesJob)
	// This is how a copy was saved before tables were divided. It has come down to the key 9000.
	after := bson.A{bson.M{"name": "Id", "value": bson.M{"type": "INT64", "text": "9000", "form": cs.FormString}}}
	since := testenv.Must(s.documents("spanbeam_backfills")[0].LookupErr("copy", "notBefore"))
	begun := bson.M{"slot": 0, "after": after, "until": nil, "rows": int64(5250), "since": since, "done": false}
	testenv.Must(s.Collection("spanbeam_backfills").UpdateOne(t.Context(), bson.M{}, bson.M{
		"$set":   bson.M{"copy.done": false, "copy.estimate": int64(0), "copy.ranges": bson.A{begun}},
		"$unset": bson.M{"copy.sweepAgainAt": true},
	}))
	testenv.Must(s.Collection("T").DeleteMany(t.Context(), bson.M{"_id": bson.M{"$lt": 9000}}))

	s.catchUp(rangesJob).prints(0, "backfilled a table.* rows=12000 removed=0")
	if len(s.ranges()) < 2 {
		t.Error("the rest was not divided")
	}
	s.wantAllRows()
}

func TestRangesKeepNoPlainKeyThatIsMasked(t *testing.T) {
	var pages atomic.Int64
	var failing atomic.Bool
	failing.Store(true)
	s, _ := withLargeTable(t, streamtest.Faults{}, func(*spannerpb.ReadRequest) error {
		if failing.Load() && pages.Add(1) > 2 {
			return status.Error(codes.Unavailable, "no more pages")
		}
		return nil
	})
	dir := t.TempDir()
	file := fmt.Sprintf("mask-key: file:%s/key\ntables: {T: {mask: {Id: hash}}}\n", dir)
	testenv.Check(t, os.WriteFile(dir+"/key", []byte(strings.Repeat("0123456789abcdef", 2)), 0o600))
	testenv.Check(t, os.WriteFile(dir+"/job.yaml", []byte(file), 0o600))
	job := rangesJob + " --audit-rate 0 --config " + dir + "/job.yaml"
	run := s.start(job)
	run.await("a piece's progress", reaches(1000, s.rowsSaved))
	run.kill()
	for _, r := range s.ranges() {
		if bounds := r.After.String() + r.Until.String(); strings.Contains(bounds, "INT64") {
			t.Errorf("a range has a plain key: %s", bounds)
		}
	}
	failing.Store(false)
	s.catchUp(job).prints(0, "backfilled a table.* rows=12000 ")
	testenv.Equal(t, s.count("T_live"), dividedRows)
}

func TestStaleReadsMissNoChange(t *testing.T) {
	var strong atomic.Int64
	var source simulated
	var changed atomic.Bool
	s, source := withLargeTable(t, streamtest.Faults{LaggingReplica: true}, func(r *spannerpb.ReadRequest) error {
		if r.GetTransaction().GetSingleUse().GetReadOnly().GetMinReadTimestamp() == nil {
			strong.Add(1)
		} else if !changed.Swap(true) {
			source.Commit(write(cs.Delete, "T", 1), write(cs.Update, "T", 2, "A=later"))
		}
		return nil
	})
	// A read from before the job's start would miss this for good.
	source.Commit(write(cs.Insert, "T", -1, "A=earlier"))
	run := s.start(rangesJob, "--backfill-staleness 30s --audit-rate 0")
	run.await("the copy", run.says("rows=12001 "))
	run.await("the stream", s.passes(source.Now()))
	testenv.Equal(t, strong.Load(), 0)
	s.wantAllRows()
}

func TestDataBoostReadsLargeTables(t *testing.T) {
	for name, c := range map[string]struct {
		refusal error
		want    string
	}{
		"at once":        {nil, "! could not finish"},
		"after a break":  {status.Error(codes.Unavailable, "a break"), "! could not finish"},
		"snapshot gone":  {status.Error(codes.FailedPrecondition, "too stale"), "could not finish a range"},
		"session lost":   {status.Error(codes.NotFound, "Session not found"), "could not finish a range"},
		"not authorized": {status.Error(codes.PermissionDenied, "no"), "spanner.databases.useDataBoost"},
	} {
		t.Run(name, func(t *testing.T) {
			var refused atomic.Bool
			s, source := withLargeTable(t, streamtest.Faults{}, func(r *spannerpb.ReadRequest) error {
				// By its second partition, some of a range's rows have been emitted.
				if strings.HasPrefix(string(r.GetPartitionToken()), "partition 1") && !refused.Swap(true) {
					return c.refusal
				}
				return nil
			})
			run := s.spanbeam("run --end now --data-boost", rangesJob)
			if status.Code(c.refusal) == codes.PermissionDenied {
				run.prints(1, c.want)
				return
			}
			run.prints(0, c.want)
			if boosted := source.Usage().RowsBoosted; boosted < dividedRows/2 {
				t.Errorf("Data Boost read %d rows", boosted)
			}
			s.wantAllRows()
		})
	}
}

func TestRangesOnTheEmulator(t *testing.T) {
	const rows = 7000
	for dialect, create := range map[string]string{
		"GoogleSQL":  "CREATE TABLE big (shop STRING(4), id INT64, v INT64) PRIMARY KEY (shop DESC, id DESC)",
		"PostgreSQL": "CREATE TABLE big (shop varchar(4), id bigint, v bigint, PRIMARY KEY (shop, id))",
	} {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			db := emulate(t, dialect == "PostgreSQL", create)
			// The stream need not report these.
			testenv.Check(t, google.UpdateDDL(t.Context(), db.DatabaseName(), "DROP CHANGE STREAM everything"))
			var inserts []*spanner.Mutation
			for i := range rows {
				shop := []string{"köln", "köln", "東京", "a"}[i%4]
				inserts = append(inserts, spanner.Insert("big", []string{"shop", "id"}, []any{shop, i}))
			}
			testenv.Must(db.Apply(t.Context(), inserts))
			testenv.Check(t,
				google.UpdateDDL(t.Context(), db.DatabaseName(), "CREATE CHANGE STREAM everything FOR ALL"))
			for _, how := range []string{"--backfill-staleness 15s", "--data-boost"} {
				s := scene{t: t, target: newTarget(t), source: db.flags()}
				s.catchUp(rangesJob, how).prints(0, "rows=7000 ", "! could not")
				if s.count("big_live") != rows || len(s.ranges()) < 2 {
					t.Errorf("%s: %d rows are stored, from %d ranges", how, s.count("big_live"), len(s.ranges()))
				}
			}
		})
	}
}

func TestBackfillWithNoPlanEmitsEachRowOnce(t *testing.T) {
	_, source := withLargeTable(t, streamtest.Faults{}, nil)
	var rows bag[cs.Change]
	run := launch(t, "prism", func(scope beam.Scope, with readOptions) {
		end := transforms.WithEnd(source.start.Add(time.Millisecond))
		stream := transforms.ReadChangeStream(scope, source.source(), with(transforms.WithStart(source.start), end)...)
		rows.collect(scope, transforms.Backfill(scope, stream)...)
	})
	testenv.Check(t, run.wait())
	keys := map[string]bool{}
	for _, row := range rows.all() {
		keys[row.RowKey.String()] = true
	}
	testenv.Equal(t, [2]int{len(keys), len(rows.all())}, [2]int{dividedRows, dividedRows})
}
