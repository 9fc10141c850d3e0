package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// These tests run today's program on what version 1 stored. They look only through the command line and at users'
// documents, so that spanbeam is free to migrate its own records.

// upgraded is a job of version 1, restored, with later changes waiting in Spanner.
type upgraded struct {
	t       *testing.T
	spanner simulated
	stored  target
	command [][]string
	// old is what version 1's status said.
	old jobStatus
}

func (j v1Job) restore(t *testing.T) upgraded {
	fixture := readFixture[v1Fixture](t, j.fixturePath())
	u := upgraded{t: t, spanner: j.simulate(t, streamtest.Config{}), stored: newTarget(t), old: fixture.Status}
	u.command = [][]string{u.spanner.flags(), u.stored.flags(), j.flags}
	u.stored.restore(fixture.Collections)
	j.append(u.spanner, 0, v1Later, j.later)
	testenv.Equal(t, u.status(), u.old, cmpopts.EquateEmpty())
	return u
}

func (u upgraded) spanbeam(words ...string) *process {
	return startProgram(u.t, words[0], append([][]string{words[1:]}, u.command...)...)
}

// status fails unless the database has exactly one job.
func (u upgraded) status() jobStatus {
	u.t.Helper()
	status, err := askStatus(u.t, u.command)
	testenv.Check(u.t, err)
	return status
}

// resume runs the job past the later changes. It is given an end, or it would have more to read with each year.
func (u upgraded) resume() {
	u.t.Helper()
	end := v1Later.Add(time.Minute)
	u.spanbeam("run", "--end", stamp(end)).exits(0)
	first := slices.MinFunc(u.spanner.Queries(), func(a, b streamtest.Query) int { return a.Start.Compare(b.Start) })
	if first.Start.After(v1Position) || v1Position.Sub(first.Start) > time.Millisecond {
		u.t.Errorf("it read from %s, not from the saved position, %s", stamp(first.Start), stamp(v1Position))
	}
	if status := u.status(); status.Job != u.old.Job || status.Position.Before(end) {
		u.t.Errorf("the status is %+v, want the job %s at %s", status, u.old.Job, stamp(end))
	}
}

type listedLetter struct {
	Job    string
	Table  string `json:"table_name"`
	Keys   struct{ ID string }
	Values struct{ Status, Note string } `json:"new_values"`
}

func (u upgraded) deadLetters() (letters []listedLetter) {
	for _, line := range u.spanbeam("dead-letters", "list", "--json").exits(0).lines() {
		var letter listedLetter
		testenv.Check(u.t, json.Unmarshal([]byte(line), &letter))
		letters = append(letters, letter)
	}
	return letters
}

// replay sees the letters refused again, lifts the collection's validator, and sees them stored.
func (u upgraded) replay(collection string) {
	u.t.Helper()
	u.spanbeam("dead-letters", "replay", "--all").exits(1)
	u.stored.acceptAll(collection)
	u.spanbeam("dead-letters", "replay", "--all").exits(0)
	testenv.Equal(u.t, len(u.deadLetters()), 0)
}

// liveRows returns a view's rows as text, in key order.
func (u upgraded) liveRows(table string) (rows []string) {
	for _, row := range u.stored.documents(table + "_live") {
		status, note := row.Lookup("Status").StringValue(), row.Lookup("Note").StringValue()
		rows = append(rows, fmt.Sprint(row.Lookup("Id").Int64(), " ", status, " ", note))
	}
	return rows
}

func TestALogOfVersion1GoesOn(t *testing.T) {
	t.Parallel()
	u := v1Log.restore(t)
	history := func() (statuses []string) {
		for _, line := range u.spanbeam("history", "--table", "Orders", "--key", "1").exits(0).lines() {
			var logged struct {
				ModType string
				New     struct{ Status string }
			}
			testenv.Check(t, json.Unmarshal([]byte(line), &logged))
			statuses = append(statuses, logged.ModType+" "+logged.New.Status)
		}
		return statuses
	}
	testenv.Equal(t, history(), []string{"INSERT new", "UPDATE paid", "UPDATE sent"})
	before := u.stored.documents("changes")

	u.resume()
	testenv.Equal(t, u.stored.documents("changes")[:len(before)], before)
	testenv.Equal(t, history(), []string{"INSERT new", "UPDATE paid", "UPDATE sent", "DELETE "})
	letters := u.deadLetters()
	if len(letters) != 2 || letters[0].Job != u.old.Job || letters[0].Values.Note != "small" ||
		letters[1].Values.Note != v1LargeNote {
		t.Errorf("the dead letters are %.40v", letters)
	}

	u.replay("changes")
	u.stored.wantLog(u.spanner.Changes())
	all := u.spanbeam("history", "--since", stamp(v1Start)).exits(0).lines()
	if len(all) != len(u.spanner.Changes()) || !strings.Contains(all[2], v1LargeNote) {
		t.Errorf("the history has %d changes of %d, or the large one is not whole", len(all), len(u.spanner.Changes()))
	}
	testenv.Equal(t, u.stored.count("changes_live"), len(all))
}

func TestAMirrorOfVersion1FinishesItsBackfill(t *testing.T) {
	t.Parallel()
	u := v1Mirror.restore(t)
	// A row that is copied again gets a newer version. No change touches these.
	copied := func() []bson.Raw {
		untouched := bson.M{"Id": bson.M{"$gte": 5, "$lt": v1PageOfRows}}
		return slices.Concat(u.stored.find("Customers", untouched), u.stored.find("Orders", untouched))
	}
	before := copied()
	testenv.Equal(t, len(before), 15+v1PageOfRows-5)
	u.spanbeam("verify", "--wait", "0s").exits(1)

	u.resume()
	if !slices.EqualFunc(copied(), before, func(a, b bson.Raw) bool { return bytes.Equal(a, b) }) {
		t.Error("rows that version 1 had copied were written again")
	}
	testenv.Check(t, backfilled(t, u.command)())
	// Both the stream and the backfill brought the refused row.
	letters := u.deadLetters()
	testenv.Equal(t, len(letters), 2)
	for _, letter := range letters {
		if letter.Table != "Customers" || letter.Keys.ID != "2" || letter.Values.Status != "refused" {
			t.Errorf("a dead letter is %+v", letter)
		}
	}
	testenv.Equal(t, u.spanbeam("verify", "--wait", "0s").exits(1).lines(), []string{`missing Customers {"Id":"2"}`})

	u.replay("Customers")
	u.spanbeam("verify").exits(0)
	for table := range v1Mirror.rows {
		var want []string
		for _, row := range u.spanner.Rows(table) {
			want = append(want, row.Get("Id").Text+" "+row.Get("Status").Text+" "+row.Get("Note").Text)
		}
		testenv.Equal(t, u.liveRows(table), want)
	}
}

func TestARowThatExpiredUnderVersion1StaysGone(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		job  v1Job
		live []string
	}{
		{v1ExpiredByLifetime, nil},
		{v1ExpiredByRule, []string{"2 member ", "3 member "}},
	} {
		t.Run(c.job.name, func(t *testing.T) {
			t.Parallel()
			u := c.job.restore(t)
			u.resume()
			u.spanbeam("verify").exits(0)
			testenv.Equal(t, u.liveRows("Sessions"), c.live)
		})
	}
}
