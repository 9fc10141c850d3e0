package integration

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

const (
	asMirror = "--mode mirror"
	twoRows  = "INSERT T (Id, A, B) VALUES (1, 'a', 'b'), (2, 'c', 'd')"
	// bothRows is how a mirror shows twoRows.
	bothRows = "1 A=a B=b; 2 A=c B=d"
)

func TestASecondMirrorOfACollectionIsRefusedUntilTheFirstIsForgotten(t *testing.T) {
	eu := onEmulator(t, twoRows)
	us := eu.withOtherSource()
	us.sql("INSERT T (Id) VALUES (101)")
	eu.catchUp(asMirror, "--name eu")
	us.spanbeam("run --end now", asMirror).prints(1, `belongs to another job, "eu"`, "choose another collection")
	eu.want("T", bothRows)
	us.spanbeam("status").prints(1, "no job")

	eu.spanbeam("forget --name eu").exits(0)
	eu.want("T", bothRows)
	us.catchUp(asMirror)
	us.want("T", "101 A=null B=null")
}

func TestAOneOffIntoAKeptMirrorIsRefused(t *testing.T) {
	s := onEmulator(t)
	inserted := s.sql("INSERT T (Id) VALUES (1)")
	s.sql("DELETE T WHERE Id = 1")
	s.catchUp(asMirror)
	s.spanbeam("run", asMirror, "--start", stamp(s.db.start), "--end", stamp(inserted)).prints(1,
		"keeps it as a mirror")
	s.want("T", "")
}

func TestTwoLogsUnderOneNameLoseNothing(t *testing.T) {
	s := onEmulator(t)
	const onlyT, onlyU = "--ttl never --table T", "--ttl never --table U"
	insert := func(id int) {
		s.sql(fmt.Sprintf("INSERT T (Id) VALUES (%d)", id), fmt.Sprintf("INSERT U (Id) VALUES (%d)", id))
	}
	run := s.start(onlyT)
	s.spanbeam("run", onlyU).prints(1, "is running, and keeps none of the changes", "--name")
	run.signal(syscall.SIGTERM).exits(0)
	s.catchUp(onlyU)
	// Each in turn reads what it has missed.
	for id := range 2 {
		insert(id)
		s.catchUp(onlyT)
		insert(10 + id)
		s.catchUp(onlyU)
	}
	s.catchUp(onlyT).prints(0, "going back to .* where the job left off T")
	testenv.Equal(t, s.count("changes"), 8)
}

func TestALogChangesOnlyItsOwnDocuments(t *testing.T) {
	keeps := onEmulator(t, twoRows)
	changes := keeps.withOtherSource()
	changes.sql(twoRows)
	keeps.catchUp("--name keeps --ttl never --start", stamp(keeps.db.start))
	changes.catchUp("--name changes --ttl 1d --start", stamp(changes.db.start))
	changes.catchUp("--name changes --ttl 2h --change-ttl --exclude-column B --rewrite-log")
	testenv.Equal(t, keeps.lifetimes("changes"), []string{"never", "never", "2h", "2h"})
	testenv.Equal(t, len(keeps.find("changes", bson.M{"new.B": bson.M{"$exists": true}})), 2)

	// One created-at lifetime holds for a whole collection.
	const shared = "--collection shared --ttl-style created-at"
	keeps.catchUp("--name a --ttl 30d", shared)
	changes.spanbeam("run --name b --ttl 5s --change-ttl", shared).prints(1, `another job, "a"`, "collMod")
}

func TestANewRunFencesOneWithOtherSettings(t *testing.T) {
	s := onEmulator(t, twoRows)
	old := s.start(asMirror, "--audit-rate 0")
	old.await("the rows", s.shows("T", bothRows))
	stopWriting := inBackground(t, func(ctx context.Context) {
		for n := 0; ctx.Err() == nil; n++ {
			s.sql(fmt.Sprintf("UPDATE T SET B = 'secret %d' WHERE Id = 1", n))
			time.Sleep(100 * time.Millisecond)
		}
	})
	run := s.start(asMirror, "--audit-rate 0 --exclude-column B")
	old.prints(1, "another run has taken over")
	stopWriting()
	run.await("the copy", s.statusShows(`^T +followed`))
	s.want("T", "1 A=a; 2 A=c")
}

func TestANewNameForAJobIsRefused(t *testing.T) {
	s := onEmulator(t)
	for _, job := range []string{"--ttl 1h", asMirror} {
		s.catchUp(job)
		s.spanbeam("run --name new", job).
			prints(1, `belongs to another job, "db\d+-everything-`, "take it over, run under that name")
	}
}

func TestEqualRunsThatStartAtOnceBothRun(t *testing.T) {
	s := onEmulator(t, twoRows)
	runs := []*process{s.spanbeam("run", asMirror), s.spanbeam("run", asMirror), s.spanbeam("run", asMirror)}
	for _, run := range runs {
		run.await("its start", run.says(" job="))
	}
	runs[0].await("the rows", s.shows("T", bothRows))
	runs[0].await("a later position", s.passes(time.Now().Add(2*time.Second)))
	for _, run := range runs {
		run.signal(syscall.SIGTERM).exits(0)
	}
}

func TestARoleThatSeesPartOfTheCatalogIsRefusedWithItsGrants(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{})
	spanner.Commit(write(cs.Insert, "T", 1, "A=a", "B=b"), write(cs.Insert, "U", 1, "A=a", "B=b"))
	spanner.CreateRole("reader")
	spanner.Grant("GRANT SELECT (Id, A) ON TABLE T TO ROLE reader")
	const job = asMirror + " --database-role reader"
	refusals := 0
	for ; refusals < 6; refusals++ {
		run := s.spanbeam("run --end now", job)
		if run.wait() == 0 {
			break
		}
		s.spanbeam("verify", job).exits(1)
		advised := regexp.MustCompile(`GRANT .*? TO ROLE reader`).FindAllString(run.stderr.String(), -1)
		spanner.Grant(strings.Join(advised, ";"))
	}
	if refusals == 0 {
		t.Error("the role was not refused")
	}
	s.want("T", "1 A=a B=b")
	s.want("U", "1 A=a B=b")
}
