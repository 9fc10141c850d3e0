package integration

import (
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestAnExpiredRowStaysGoneUntilARepairIsToldToReviveIt(t *testing.T) {
	s := onEmulator(t, wholeRows)
	const job = asMirror + " --ttl 5s"
	s.catchUp(job)
	inserted := s.sql("INSERT T (Id) VALUES (1)")
	s.catchUp(job)
	testenv.Eventually(t, "MongoDB to remove the row", equals(0, s.counter("T")))

	s.sql("ALTER TABLE T ADD COLUMN C INT64")
	run := s.start(job, "--rewind --start", stamp(inserted.Add(time.Microsecond)))
	run.await("the copy and an audit", s.statusShows(`^T +followed +\S+ ago`))
	run.signal(syscall.SIGTERM).exits(0)
	s.spanbeam("repair", job).prints(0, "mended 0 ", "not checked: T: 1 row not stored, and may have expired")
	testenv.Equal(t, s.count("T"), 0)
	s.spanbeam("repair --revive", job).prints(0, "mended 1 ")
}

func TestACopyGainsARowNoTime(t *testing.T) {
	s := onEmulator(t, wholeRows, twoRows)
	s.catchUp(asMirror, "--ttl 1h")
	expiry := func() time.Time { return s.documents("T")[0].Lookup("expireAt").Time() }
	before := expiry()
	s.sql("ALTER TABLE T DROP COLUMN B")
	s.catchUp(asMirror, "--ttl 1h")
	s.want("T", "1 A=a; 2 A=c")
	testenv.Equal(t, expiry(), before)
	s.catchUp(asMirror, "--ttl 3h --ttl-rule A=c:never")
	testenv.Equal(t, expiry(), before.Add(2*time.Hour))
	testenv.Equal(t, s.lifetimes("T"), []string{"3h", "never"})
	s.catchUp(asMirror, "--ttl 1h")
	testenv.Equal(t, expiry(), before)
	testenv.Equal(t, s.lifetimes("T"), []string{"1h", "1h"})
}

func TestNoRuleIsJudgedOnAValueThatWasNotReported(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{})
	const job = "--ttl 1d --ttl-rule table=T,A=legal:never"
	s.spanbeam("check", job).prints(0, "^warn +capture .*longest lifetime.*ALTER CHANGE STREAM")
	s.catchUp(job)
	for _, record := range []cs.DataChangeRecord{
		write(cs.Insert, "T", 1, "A=legal", "B=b"), write(cs.Update, "T", 1, "B=c"),
		write(cs.Update, "T", 1, "A=other"),
		write(cs.Insert, "U", 1),
	} {
		spanner.Commit(record)
	}
	s.catchUp(job)
	testenv.Equal(t, s.lifetimes("changes"), []string{"never", "never", "24h", "24h"})
}

func TestNewRulesReachALogOnRequest(t *testing.T) {
	s := onEmulator(t)
	s.catchUp("--ttl 1d")
	s.sql("INSERT T (Id, A, B) VALUES (1, 'a', 'secret')", "INSERT T (Id, A) VALUES (2, 'c')")
	s.catchUp("--ttl 1d")
	const job = "--ttl 2d --ttl-rule table=T,A=c:2h --exclude-column B"
	s.catchUp(job).prints(0, "old values of B remain")
	testenv.Equal(t, s.lifetimes("changes"), []string{"24h", "24h"})
	s.catchUp(job, "--change-ttl --rewrite-log")
	testenv.Equal(t, s.lifetimes("changes"), []string{"48h", "2h"})
	testenv.Check(t, s.holdsNo("secret")())
}

func TestARewriteGoesOnAfterAKillAndKeepsToTheRateCap(t *testing.T) {
	s := onEmulator(t)
	s.catchUp("--ttl 1d")
	s.sql("INSERT T (Id) SELECT n FROM UNNEST(GENERATE_ARRAY(1, 600)) AS n")
	s.catchUp("--ttl 1d")
	restamped := func() int { return len(s.find("changes", bson.M{"expireAt": bson.M{"$exists": false}})) }
	run := s.start("--ttl never --change-ttl --max-rate 20")
	run.await("some documents", reaches(30, restamped))
	run.kill()
	if restamped() > 400 {
		t.Fatal("the rewrite ignored the cap")
	}
	s.spanbeam("status").prints(0, "^T +rewriting")
	// A document that the pass has left behind shows that it does not begin again.
	first := s.documents("changes")[0].Lookup("_id")
	testenv.Must(s.Collection("changes").UpdateByID(t.Context(), first, bson.M{"$set": bson.M{"expireAt": "mark"}}))
	s.catchUp("--ttl never")
	testenv.Equal(t, restamped(), 599)
}

func TestTheValuesOfAnExpiredRowGo(t *testing.T) {
	s := onEmulator(t, wholeRows)
	run := s.start(asMirror, "--ttl-rule table=T,A=brief:4s")
	s.sql("INSERT T (Id, A, B) VALUES (1, 'brief', 'secret'), (2, 'a', 'b')")
	run.await("the rows", equals(2, s.counter("T")))
	run.await("the values to go", s.holdsNo("secret"))
	testenv.Equal(t, s.count("T"), 2)
	s.want("T", "2 A=a B=b")
}

// refuseRows has collection T take no row whose A is "refused".
func (s scene) refuseRows() {
	s.command("create", "T", bson.E{Key: "validator", Value: bson.M{"A": bson.M{"$ne": "refused"}}})
}

func TestAMirrorsDeadLetterGoesWhenItsRowWould(t *testing.T) {
	s := onEmulator(t, wholeRows)
	s.refuseRows()
	run := s.start(asMirror, "--ttl-rule table=T,B=brief:6s")
	run.await("the backfill", s.statusShows("2 of 2 tables done"))
	letters := s.counter("spanbeam_dead_letters")
	s.sql("INSERT T (Id, A, B) VALUES (1, 'refused', 'brief'), (2, 'refused', 'b')")
	run.await("the letters", equals(2, letters))
	run.await("one to expire", equals(1, letters))
	s.sql("DELETE T WHERE Id = 2")
	run.await("the other to go", equals(0, letters))
}

func TestAReplayObeysWhatHasHappenedSince(t *testing.T) {
	s := onEmulator(t)
	s.refuseRows()
	s.catchUp(asMirror)
	s.sql("INSERT T (Id, A, B) VALUES (1, 'refused', 'secret'), (2, 'refused', 'secret')")
	s.catchUp(asMirror)
	s.sql("DROP CHANGE STREAM everything", "DELETE T WHERE Id = 1", "CREATE CHANGE STREAM everything FOR ALL")
	s.catchUp(asMirror, "--accept-gap --exclude-column B")
	s.acceptAll("T")
	s.spanbeam("dead-letters replay --all").exits(0)
	s.want("T", "2 A=refused")
	testenv.Check(t, s.holdsNo("secret")())
}
