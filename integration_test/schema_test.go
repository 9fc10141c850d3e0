package integration

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// noAudit shows what the plan does by itself.
const noAudit = asMirror + " --audit-rate 0"

func TestAMirrorFollowsItsColumns(t *testing.T) {
	for _, runner := range []string{"prism", "direct"} {
		t.Run(runner, func(t *testing.T) {
			s := onEmulator(t, twoRows)
			run := s.start(noAudit, "--runner", runner)
			run.await("the rows", s.shows("T", bothRows))
			s.sql("ALTER TABLE T DROP COLUMN B", "ALTER TABLE T ADD COLUMN B INT64")
			run.await("the new type", s.shows("T", "1 A=a B=null; 2 A=c B=null"))
			s.sql("ALTER TABLE T DROP COLUMN B", "ALTER TABLE T ADD COLUMN C STRING(9) DEFAULT ('new')")
			run.await("the new columns", s.shows("T", "1 A=a C=new; 2 A=c C=new"))
		})
	}
}

func TestAMirrorFollowsItsTables(t *testing.T) {
	s := onEmulator(t, twoRows, "INSERT U (Id, A) VALUES (7, 'u')", "ALTER CHANGE STREAM everything SET FOR T")
	run := s.start(noAudit)
	run.await("the rows", s.shows("T", bothRows))
	s.sql("ALTER CHANGE STREAM everything SET FOR ALL")
	run.await("the other table", s.shows("U", "7 A=u B=null"))

	s.sql("DROP TABLE U")
	run.await("an empty view", s.shows("U", ""))
	run.await("the status", s.statusShows(`^U +dropped`))
	testenv.Equal(t, s.count("U"), 1)
	s.spanbeam("verify").prints(0, "not checked: U: it was dropped")
	s.sql(createU, "INSERT U (Id) VALUES (8)")
	run.await("the new table", s.shows("U", "8 A=null B=null"))

	s.sql("ALTER CHANGE STREAM everything SET FOR U")
	run.await("its plan", run.says("the stream no longer watches it"))
	s.spanbeam("status").prints(0, `^T +unwatched`)
	s.sql("DELETE T WHERE Id = 2", "ALTER CHANGE STREAM everything SET FOR ALL")
	run.await("the unreported delete", s.shows("T", "1 A=a B=b"))
}

func TestWhatAStoppedJobHasYetToNoticeIsNotCalledDone(t *testing.T) {
	s := onEmulator(t, twoRows, "INSERT U (Id) VALUES (7)")
	s.catchUp(asMirror)
	s.sql("DROP TABLE U", "ALTER TABLE T DROP COLUMN B")
	s.spanbeam("status").prints(0, `^T +copying .*its columns have changed`, `^U +dropped .*hide its rows`,
		"0 of 1 tables done")
	s.spanbeam("check", asMirror).prints(0, `^plan +tables +T: copy it: its columns have changed`,
		`^plan +tables +U: hide`)
	s.spanbeam("verify").prints(1, `^differs T \{"Id":"1"\} B$`, `^extra +U \{"Id":"7"\}$`)
	s.catchUp(asMirror)
	s.spanbeam("verify").exits(0)
	s.want("U", "")
}

func TestTheAuditFindsATableThatWasMadeAgain(t *testing.T) {
	s := onEmulator(t, twoRows, "INSERT T (Id) SELECT n FROM UNNEST(GENERATE_ARRAY(10, 400)) AS n")
	s.catchUp(asMirror)
	s.sql("DROP TABLE T", createT, "INSERT T (Id, A) VALUES (2, 'new')")
	run := s.start(asMirror)
	run.await("only the new rows", s.shows("T", "2 A=new B=null"))
	run.await("a copy", run.says("the audit has found many differences"))
}

func TestAMirrorFollowsWhatTheEmulatorCannotStream(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{})
	spanner.Commit(write(cs.Insert, "T", 1, "A=t", "B=t"), write(cs.Insert, "U", 2, "A=u", "B=u"))
	run := s.start(asMirror)
	run.await("the rows", s.shows("U", "2 A=u B=u"))
	spanner.SwapTables("T", "U")
	run.await("the swap", s.shows("U", "1 A=t B=t"))
	run.await("the swap", s.shows("T", "2 A=u B=u"))
	spanner.RenameTable("U", "V")
	run.await("the new name", s.shows("V", "1 A=t B=t"))
	run.await("the old name", s.shows("U", ""))

	spanner.AddColumn("V", streamtest.Column{
		Name: "C", Type: cs.TypeString, Default: cs.String("default"), Pending: true,
	})
	spanner.Commit(write(cs.Insert, "V", 3, "A=v", "B=v", "C=written"))
	run.await("the wait", run.says("waiting until Spanner has finished adding C"))
	run.await("the status", s.statusShows(`^V +waiting`))
	run.await("the streamed value", s.shows("V", "1 A=t B=t; 3 A=v B=v C=written"))
	spanner.FinishColumn("V", "C")
	run.await("the default", s.shows("V", "1 A=t B=t C=default; 3 A=v B=v C=written"))
}

func TestAnExcludedColumnMayBeDropped(t *testing.T) {
	s := onEmulator(t, twoRows)
	s.catchUp(asMirror, "--exclude-column T.B")
	s.sql("ALTER TABLE T DROP COLUMN B")
	s.catchUp(asMirror, "--exclude-column T.B").prints(0, "! copy it")
	s.spanbeam("run", asMirror, "--exclude-column T.C").prints(1, `no column "T.C"`)
}

func TestAStreamThatStopsCapturingWholeRowsFailsAMirrorWithATTL(t *testing.T) {
	s := onEmulator(t, wholeRows)
	run := s.start(asMirror, "--ttl 1h")
	s.sql("ALTER CHANGE STREAM everything SET OPTIONS (value_capture_type = 'OLD_AND_NEW_VALUES')")
	run.prints(1, "needs whole rows.*run ALTER CHANGE STREAM")
	s.spanbeam("status").prints(0, "^problem +a mirror whose rows expire needs whole rows")
}

func TestAGapInABacklogIsCopiedAndSwept(t *testing.T) {
	s := onEmulator(t)
	inserted := s.sql(twoRows)
	// The backfill is done, and later than the gap below, while the position is still at the insert.
	s.sql("DELETE T WHERE Id = 2", "DROP CHANGE STREAM everything", "CREATE CHANGE STREAM everything FOR ALL")
	const job = asMirror + " --name job"
	s.catchUp(job)
	s.edit("T", 2, bson.M{"$set": bson.M{"_sync": bson.M{
		"v": bsondoc.LastVersionAt(inserted).Binary(), "b": bsondoc.LastVersionAt(inserted).Binary(), "live": true,
	}}})
	behind := bson.M{"$set": bson.M{"start": bsondoc.ExactTime(s.db.start), "time": bsondoc.ExactTime(inserted)}}
	testenv.Must(s.Collection("spanbeam_positions").UpdateOne(t.Context(), bson.M{}, behind))
	s.want("T", "1 A=a B=b; 2")

	s.spanbeam("status").prints(0, "^retention +OVERTAKEN")
	s.spanbeam("status --max-lag 1h").prints(1, "cannot catch up")
	s.catchUp(job, "--accept-gap")
	s.want("T", "1 A=a B=b")
}

func TestCheckNamesWhatIsLeftOutOrClashes(t *testing.T) {
	s := onEmulator(t, "ALTER TABLE T ADD COLUMN Twice INT64 AS (Id * 2) STORED")
	s.spanbeam("check", asMirror).prints(0, "^warn .*T: no stream reports generated columns.*Twice")
	s.sql("CREATE TABLE T_live (Id INT64) PRIMARY KEY (Id)")
	s.spanbeam("check", asMirror).prints(1, "^FAIL +tables .*T_live", "! drop")

	s.sql("CREATE CHANGE STREAM `Select` FOR U")
	s.source = []string{"--database", s.db.DatabaseName(), "--stream", "Select"}
	refused := s.spanbeam("run --ttl 1h", asMirror).exits(1)
	s.sql(regexp.MustCompile("ALTER .*").FindString(refused.stderr.String()))
	s.spanbeam("check --ttl 1h", asMirror).exits(0)
}

func TestTransactionsThatExcludeThemselvesAreNotUndone(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{Options: streamtest.StreamOptions{AllowTxnExclusion: true}})
	s.spanbeam("check", asMirror).prints(0, "^warn .*allow_txn_exclusion")
	spanner.Commit(write(cs.Insert, "T", 1, "A=a", "B=b"))
	s.catchUp(asMirror)
	spanner.CommitExcluded(write(cs.Delete, "T", 1))
	run := s.start(asMirror)
	run.await("some plans", s.passes(time.Now().Add(3*time.Second)))
	s.want("T", "1 A=a B=b")
	s.spanbeam("status").prints(0, "not audited: .*allow_txn_exclusion")
}

func TestAPlanOfAThousandTablesMakesAFewCatalogQueries(t *testing.T) {
	var tables []streamtest.Table
	for i := range 1000 {
		tables = append(tables, simulatedTable(fmt.Sprint("T", i)))
	}
	s, spanner := onSimulator(t, streamtest.Config{Tables: tables})
	s.spanbeam("check", asMirror).prints(0, "T0, T1, .* and 992 more: copy it: it is new")
	if usage := spanner.Usage(); usage.CatalogQueries > 20 || usage.TableReads > 0 {
		t.Errorf("it took %+v", usage)
	}
}
