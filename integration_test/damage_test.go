package integration

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestADroppedCollectionIsCopiedAgain(t *testing.T) {
	s := onEmulator(t, twoRows)
	s.catchUp(noAudit)
	testenv.Check(t, s.Collection("T").Drop(t.Context()))
	s.spanbeam("status").prints(0, "^T +copying .*its collection was dropped")
	run := s.start(noAudit)
	run.await("the rows", s.shows("T", bothRows))
	testenv.Check(t, s.Collection("T").Drop(t.Context()), s.Collection("T_live").Drop(t.Context()))
	run.await("the rows", s.shows("T", bothRows))
}

// With five lanes some have no partition, and so have read to the end of a window that outlasts the test.
func TestARunningJobGoesBackWithARestoredTarget(t *testing.T) {
	for _, job := range []string{"--runner prism --lanes 5 --window 20m", "--runner direct"} {
		t.Run(job, func(t *testing.T) {
			s := onEmulator(t)
			run := s.start("--ttl 1h", job)
			insert := func(from int) {
				last := s.sql(fmt.Sprintf("INSERT T (Id) SELECT n FROM UNNEST(GENERATE_ARRAY(%d, %d)) AS n", from,
					from+99))
				run.await("the position", s.passes(last))
			}
			insert(0)
			backup := s.dump()
			insert(100)
			run.signal(syscall.SIGSTOP)
			s.rollBack(backup)
			run.signal(syscall.SIGCONT)
			insert(200)
			testenv.Equal(t, s.count("changes"), 300)

			testenv.Check(t, s.Drop(t.Context()))
			insert(300)
			run.await("everything", equals(400, s.counter("changes")))
			run.signal(syscall.SIGTERM).prints(0, "changed under the run")
		})
	}
}

// damage leaves four differences that can be mended, and a document that is not ours.
func (s scene) damage() {
	s.edit("T", 1, bson.M{"$set": bson.M{"A": "edited", "Stray": 1}})
	s.remove("T", 2)
	s.edit("T", 3, bson.M{"$set": bson.M{"_sync.v": "broken"}})
	forged := s.find("T", bson.M{"_id": 1})[0].Lookup("_sync")
	s.edit("T", 4, bson.M{"$set": bson.M{"_sync": forged}})
	s.edit("T", 5, bson.M{"$set": bson.M{"theirs": true}})
}

func TestRepairAndTheAuditMendTheSameDamage(t *testing.T) {
	s := onEmulator(t, twoRows, "INSERT T (Id) VALUES (3)")
	const mended = bothRows + "; 3 A=null B=null"
	s.catchUp(asMirror)
	s.damage()
	s.spanbeam("verify --json").prints(1,
		`^\{"kind":"differs","table":"T","key":\{"Id":"1"\},"columns":\["A","Stray"\]\}$`,
		`^\{"kind":"missing","table":"T","key":\{"Id":"2"\}\}$`, `"missing".*"3"`, `"extra".*"4"\}\}$`,
		`"extra".*"5"\},"foreign":true`, `^\{"kind":"summary","tables":2,"rows":3,"differences":5,`)
	s.spanbeam("repair --exclude-column B").prints(1, "last ran with other settings")
	s.spanbeam("repair Nowhere").prints(1, "keeps no table Nowhere")
	s.spanbeam("repair u").prints(0, "mended 0 differences in 0 rows of 1 table")
	s.spanbeam("repair").prints(1, "mended 4 differences", "left 1 document that spanbeam did not write")
	s.want("T", mended)

	run := s.start(asMirror)
	s.damage()
	run.await("the audit", s.shows("T", mended))
	run.await("the status", s.statusShows(`^T +followed +\S+ ago +4 +1 difference that the audit cannot mend`))
	testenv.Equal(t, len(s.find("T", bson.M{"theirs": true})), 1)
}

func TestAnAuditOfAnEqualMirrorWritesNoDocument(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{Tables: streamtest.ShopTables(), CaptureType: cs.NewRow})
	spanner.FillShop(streamtest.Shop{}, 300)
	const job = asMirror + " --ttl 1h --ttl-rule table=orders,status=paid:2h --rename customers.email=mail"
	s.catchUp(job)
	testenv.Check(t, s.RunCommand(t.Context(), bson.M{"profile": 2}).Err())
	run := s.start(job, "--audit-rate 2000")
	run.await("a pass over each table", s.statusShows(`(^\w+ +followed +\S+ ago +0 +-\n){4}`))
	commands := func(names ...string) (count int) {
		for _, name := range names {
			count += len(s.find("system.profile",
				bson.M{"op": name, "ns": bson.M{"$not": bson.Regex{Pattern: "spanbeam_"}},
					"nModified": bson.M{"$ne": 0}}))
		}
		return count
	}
	if reads, writes := commands("query"), commands("insert", "update", "remove"); reads == 0 || writes > 0 {
		t.Errorf("%d reads and %d writes", reads, writes)
	}
}

func TestVerifyJudgesBusyRowsByColumn(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{})
	spanner.Commit(write(cs.Insert, "T", 1, "A=a", "B=b"), write(cs.Insert, "T", 2, "A=a", "B=b"),
		write(cs.Insert, "T", 3))
	run := s.start(noAudit)
	run.await("the backfill", s.statusShows("2 of 2 tables done"))
	s.edit("T", 1, bson.M{"$set": bson.M{"B": "wrong"}})
	s.remove("T", 2)
	inBackground(t, func(ctx context.Context) {
		for n := 0; ctx.Err() == nil; n++ {
			value := fmt.Sprint("A=", n)
			spanner.Commit(write(cs.Update, "T", 1, value), write(cs.Update, "T", 2, value),
				write(cs.Update, "T", 3, value))
			time.Sleep(20 * time.Millisecond)
		}
	})
	s.spanbeam("verify").prints(1, `^differs T \{"Id":"1"\} B$`, `^missing T \{"Id":"2"\}$`,
		"2 differences in 3 rows of 2 tables$")
}

func TestVerifyFindsWhatOtherSettingsLeft(t *testing.T) {
	s := onEmulator(t, wholeRows, twoRows, "CREATE TABLE One (A INT64) PRIMARY KEY ()", "INSERT One (A) VALUES (1)")
	s.catchUp(asMirror, "--ttl 1h")
	s.spanbeam("verify --ttl 1h").prints(0, "no difference in 3 rows of 3 tables")
	s.spanbeam("verify --ttl 1h --exclude-column T.B").prints(1, `^differs T \{"Id":"1"\} B$`)
	s.spanbeam("verify --ttl 1h --ttl-rule table=T,A=a:never").prints(1, `^differs T \{"Id":"1"\} expireAt$`,
		"1 difference")
	s.spanbeam("verify --ttl 1h --skip-ttl-deletes").prints(0, "not checked: extra rows: the deletes of row deletion")

	expired := bson.M{"$set": bson.M{"expireAt": time.Now()}}
	s.edit("T", 1, expired)
	s.edit("T", 2, expired)
	s.want("T", "")
	s.spanbeam("verify --table T").prints(1, "2 differences")
}

var largeRows = flag.Int("large-rows", 150, "the rows of 2 MB that verify finds missing")

func TestVerifyHoldsFewLargeRows(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{})
	text := cs.String(strings.Repeat("x", 2<<20))
	for id := range *largeRows {
		spanner.SeedRows("T", cs.Row{cs.Col("Id", cs.Int64(int64(id))), cs.Col("A", text)})
	}
	verify := s.spanbeam("verify")
	peak := verify.watchMemory()
	verify.prints(1, fmt.Sprint(*largeRows, " differences"))
	if t.Log(peak()>>20, "MiB"); peak() > 250<<20 {
		t.Fail()
	}
}
