package integration

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// config writes a job file, and returns the flag that names it.
func (s scene) config(lines ...string) string {
	path := filepath.Join(s.t.TempDir(), "job.yaml")
	testenv.Check(s.t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return "--config " + path
}

const oldValuesToo = "ALTER CHANGE STREAM everything SET OPTIONS (value_capture_type = 'NEW_ROW_AND_OLD_VALUES')"

func TestWrongTableSettingsAreRefusedWithTheirLine(t *testing.T) {
	s := onEmulator(t, twoRows, createC, "CREATE TABLE V (N INT64, Id INT64, a_b INT64, AB INT64, aB2 INT64, "+
		"a_b2 INT64) PRIMARY KEY (N, Id)")
	for lines, want := range map[string]string{
		"  T:\n    where: row.Id = 1":                         "line 5: table T where: at character 8",
		"  T:\n    where: row.Id == 'a'":                      "line 5: table T where: .*no matching overload",
		"  t:\n    where: row.Tenant == 1":                    "line 5: table T where: T has no column Tenant",
		"  T:\n    where: row.A == 'a'":                       "line 5: .*ALTER CHANGE STREAM everything SET OPTIONS",
		"  T:\n    compute:\n      x: '1'\n      y: row.Id +": "line 7: table T compute y",
		"  T:\n    compute: {a: row.Id}":                      "line 5: table T compute a: column A has that name",
		"  Nope:\n    mask: {A: last4}":                       `line 4: table Nope: the stream watches no table`,
		"  T:\n    mask:\n      A: last4\n      Z: last4":     `line 7: table T mask Z: .*no column "T.Z"`,
		"  T:\n    mask: {Id: last4}":                         "line 5: .*takes only hash",
		"  T:\n    mask: {A: hash}":                           "line 5: .*needs a mask key",
		"  T:\n    embed:\n      c: C\n      v: V":            "line 7: table T embed v: .*does not begin",
		"  T:\n    embed: {me: T}":                            "line 5: .*embedded in itself",
		"  T:\n    indexes:\n      - A -B\n      - A Z":       `line 7: table T indexes A Z: .*no column`,
		"  T:\n    keep-fields: [B]":                          "line 5: .*column B has that name",
		"  T: {}\nfield-names: camelCase":                     "columns aB2 and a_b2 of V would both be called aB2",
	} {
		config := s.config("mode: mirror", "", "tables:", lines)
		run := s.spanbeam("run --end now", config)
		if status := run.wait(); status == 0 {
			t.Errorf("%q is accepted", lines)
		}
		testenv.Check(t, run.matches(want))
	}
	testenv.Equal(t, len(s.dump()), 0)
}

func TestAMirrorKeepsTheRowsThatMatch(t *testing.T) {
	s := onEmulator(t, wholeRows, twoRows, "INSERT T (Id) VALUES (3)")
	settings := func(where string) string {
		return s.config("mode: mirror", "exclude-column: T.A", "field-names: snake_case", "tables:", "  T:",
			"    collection: things", "    where: "+where, "    compute: {Both: row.A + row.B, part: 6 / size(row.B)}")
	}
	config := settings("row.A != 'c'")
	run := s.start(config)
	run.await("the first row", s.outlines("things", "{Both=ab b=b id=1 part=6}"))
	s.sql("UPDATE T SET A = 'c' WHERE Id = 1", "UPDATE T SET A = 'e' WHERE Id > 1")
	run.await("the others", s.outlines("things", "{Both=ed b=d id=2 part=6} {Both=null b=null id=3 part=null}"))
	s.spanbeam("verify", config).exits(0)

	s.sql("UPDATE T SET B = '' WHERE Id = 3")
	run.await("a dead letter", run.says("the computed field part of T failed: division by zero"))
	run.await("a hidden row", s.outlines("things", "{Both=ed b=d id=2 part=6}"))
	s.spanbeam("verify", config).prints(1, `^missing T \{"Id":"3"\}$`)
	s.sql("UPDATE T SET B = 'xy' WHERE Id = 3")
	run.await("the end of the letter", func() error {
		return testenv.Unless(s.count("spanbeam_dead_letters") == 0, "it is still there")
	})
	run.kill()

	s.catchUp(settings("row.Id != 2"))
	testenv.Check(t, s.outlines("things", "{Both=cb b=b id=1 part=6} {Both=exy b=xy id=3 part=3}")())
}

func TestALogStartsWithASnapshotOfTheRowsThatMatch(t *testing.T) {
	s := onEmulator(t, oldValuesToo, twoRows, "CREATE TABLE D (Day DATE, Due DATE) PRIMARY KEY (Day)",
		"INSERT D (Day, Due) VALUES ('2027-01-02', '2027-03-04')")
	config := s.config("ttl: 1d", "snapshot: true", "dates: date", "tables: {T: {where: row.A == 'a'}}")
	s.catchUp(config)
	s.sql("UPDATE T SET B = 'new' WHERE TRUE", "DELETE T WHERE TRUE")
	s.catchUp(config)
	var logged []string
	for _, document := range s.find("changes", bson.M{"table": "T"}) {
		logged = append(logged, fmt.Sprint(plain(document.Lookup("modType")), outline(document.Lookup("keys")),
			plain(document.Lookup("transactionTag")), document.Lookup("snapshot").Type == bson.TypeBoolean))
	}
	testenv.Equal(t, strings.Join(logged, " "), "INSERT{Id=1}true UPDATE{Id=1}false DELETE{Id=1}false")
	day := s.find("changes", bson.M{"table": "D"})[0]
	testenv.Equal(t, plain(day.Lookup("keys", "Day"))+day.Lookup("new", "Due").Time().UTC().Format(" Jan 2 15:04"),
		"2027-01-02 Mar 4 00:00")
}

func TestANewMaskReachesAllThatIsStored(t *testing.T) {
	const key, otherKey = "the first key of the test", "the second key of the test"
	hash := func(key, text string) string {
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write([]byte(text))
		return fmt.Sprintf("%x", mac.Sum(nil))
	}
	for mode, collection := range map[string]string{"mirror": "P", "log": "changes"} {
		t.Run(mode, func(t *testing.T) {
			s := onEmulator(t,
				"CREATE TABLE P (Mail STRING(MAX), Card STRING(MAX), Status STRING(9)) PRIMARY KEY (Mail)")
			s.refuseStatus(collection)
			base := "{mode: " + mode + ", ttl: never, audit-rate: 0, rewrite-log: " + fmt.Sprint(mode == "log")
			masked := func(key string) string {
				return s.config(base, ", mask-key: "+key+", tables: {p: {mask: {mail: hash, card: last4}}}}")
			}
			s.catchUp(s.config(base + "}"))
			s.sql("INSERT P (Mail, Card, Status) VALUES ('secret1', 'secret-1111', 'ok'), "+
				"('secret2', 'secret-2222', 'refused'), ('secret3', 'secret-3333', 'ok')",
				"UPDATE P SET Card = 'secret-4444' WHERE Mail = 'secret1'", "DELETE P WHERE Mail = 'secret3'")
			s.catchUp(s.config(base + "}"))
			if s.holdsNo("secret")() == nil || s.count("spanbeam_dead_letters") == 0 {
				t.Fatal("there is nothing to mask")
			}

			run := s.catchUp(masked(key))
			testenv.Check(t, s.holdsNo("secret")(), s.holdsNo(key)(), run.matches("! secret"))
			s.spanbeam("dead-letters list --json", masked(key)).prints(0, `\*2222`, "! secret")
			if mode == "log" {
				filter := bson.M{"keys.Mail": hash(key, "secret1"), "old.Card": "****1111", "new.Card": "****4444"}
				testenv.Equal(t, len(s.find(collection, filter)), 1)
				return
			}
			shown := "{Card=****4444 Mail=%s Status=ok}"
			testenv.Check(t, s.outlines("P", fmt.Sprintf(shown, hash(key, "secret1")))())
			s.spanbeam("status").prints(0, "^dead letters +[1-9]", "! copying")
			s.catchUp(masked(otherKey))
			testenv.Check(t, s.outlines("P", fmt.Sprintf(shown, hash(otherKey, "secret1")))())
			s.spanbeam("verify", masked(otherKey)).prints(1, "^missing P .*"+hash(otherKey, "secret2"), "! secret",
				"extra rows, since its key is masked")
		})
	}
}
