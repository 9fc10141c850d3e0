package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// awkwardSchemas have names that mean something to YAML, SQL, MongoDB or spanbeam, and all that init must leave out.
var awkwardSchemas = map[string]string{
	"GoogleSQL": strings.ReplaceAll(`
CREATE TABLE ~Null~ (~On~ INT64, ~True~ STRING(MAX), expireAt TIMESTAMP, ~Order~ STRING(MAX),
  Loud STRING(MAX) AS (UPPER(~True~)) STORED) PRIMARY KEY (~On~ DESC),
  ROW DELETION POLICY (OLDER_THAN(expireAt, INTERVAL 30 DAY));
CREATE TABLE ~Order~ (~On~ INT64, Y DATE, Seen TIMESTAMP) PRIMARY KEY (~On~ DESC, Y),
  INTERLEAVE IN PARENT ~Null~ ON DELETE CASCADE, ROW DELETION POLICY (OLDER_THAN(Seen, INTERVAL 0 DAY));
CREATE TABLE purgeAt (~On~ INT64, Y DATE, N INT64, Sku STRING(MAX)) PRIMARY KEY (~On~ DESC, Y, N),
  INTERLEAVE IN PARENT ~Order~ ON DELETE CASCADE;
CREATE TABLE Null_live (Id INT64) PRIMARY KEY (Id);
CREATE TABLE spanbeam_positions (Id INT64) PRIMARY KEY (Id);
CREATE INDEX a ON ~Null~ (~True~ DESC, expireAt);
CREATE UNIQUE INDEX b ON ~Null~ (~True~ DESC, expireAt);
CREATE INDEX c ON ~Null~ (Loud);
CREATE INDEX d ON purgeAt (Sku, Y DESC, ~On~);
CREATE CHANGE STREAM Everything FOR ALL;
INSERT INTO ~Null~ (~On~, ~True~) VALUES (1, 'a');
INSERT INTO ~Order~ (~On~, Y) VALUES (1, '2027-01-01');
INSERT INTO purgeAt (~On~, Y, N, Sku) VALUES (1, '2027-01-01', 1, 'deep');
INSERT INTO Null_live (Id) VALUES (1);
INSERT INTO spanbeam_positions (Id) VALUES (1)`, "~", "`"),
	"PostgreSQL": `
CREATE TABLE "Null" ("On" bigint PRIMARY KEY, "True" text, "expireAt" timestamptz, "Order" text,
  "Loud" text GENERATED ALWAYS AS (upper("True")) STORED) TTL INTERVAL '30 days' ON "expireAt";
CREATE TABLE "Order" ("On" bigint, "Y" date, "Seen" timestamptz, PRIMARY KEY ("On", "Y"))
  INTERLEAVE IN PARENT "Null" ON DELETE CASCADE TTL INTERVAL '0 days' ON "Seen";
CREATE TABLE "purgeAt" ("On" bigint, "Y" date, "N" bigint, "Sku" text, PRIMARY KEY ("On", "Y", "N"))
  INTERLEAVE IN PARENT "Order" ON DELETE CASCADE;
CREATE TABLE "Null_live" (id bigint PRIMARY KEY);
CREATE TABLE spanbeam_positions (id bigint PRIMARY KEY);
CREATE INDEX a ON "Null" ("True" DESC, "expireAt");
CREATE UNIQUE INDEX b ON "Null" ("True" DESC, "expireAt");
CREATE INDEX c ON "Null" ("Loud");
CREATE INDEX d ON "purgeAt" ("Sku", "Y" DESC, "On");
CREATE CHANGE STREAM everything FOR ALL;
INSERT INTO "Null" ("On", "True") VALUES (1, 'a');
INSERT INTO "Order" ("On", "Y") VALUES (1, '2027-01-01');
INSERT INTO "purgeAt" ("On", "Y", "N", "Sku") VALUES (1, '2027-01-01', 1, 'deep');
INSERT INTO "Null_live" (id) VALUES (1);
INSERT INTO spanbeam_positions (id) VALUES (1)`,
}

func TestWhatInitPrintsRunsAsItIs(t *testing.T) {
	t.Parallel()
	for dialect, schema := range awkwardSchemas {
		t.Run(dialect, func(t *testing.T) {
			r := newReader(t, dialect == "PostgreSQL")
			r.take("sql", schema)
			r.take("console", "$ export MONGO_URI=mongodb://localhost:27017\n")
			initAndRun := func(flags string, patterns ...string) {
				t.Helper()
				r.shell("spanbeam init --stream Everything --mongo-uri mongodb://me:HUNTER2@localhost/"+r.Name()+
					" --database "+r.db.DatabaseName()+flags+" > job.yaml && cat job.yaml").
					prints(0, append(patterns, "! HUNTER2", "^mongo-uri: env:MONGO_URI$")...)
				r.shell("spanbeam run --config job.yaml --end now").exits(0)
			}
			initAndRun("", "^ttl: never$", "needs whole rows", "index c is left out", "collection: Null_live_rows")
			r.take("js", `db.Null_live.find({}, {"Order_2.purgeAt_2.Sku": 1})
{"_id": 1, "Order_2": [{"purgeAt_2": [{"Sku": "deep"}]}]}`)
			var indexes []string
			for _, index := range testenv.Must(r.Collection("Null").Indexes().ListSpecifications(t.Context())) {
				indexes = append(indexes, index.Name)
			}
			want := []string{"Order_2.purgeAt_2.Sku_1_Order_2.Y_-1_On_1", "True_-1_%65xpireAt_1", "_id_", "purgeAt_1"}
			if slices.Sort(indexes); !slices.Equal(indexes, want) {
				t.Errorf("the indexes are %v, want %v", indexes, want)
			}

			r.sql(map[string]string{
				"GoogleSQL":  wholeRows,
				"PostgreSQL": "ALTER CHANGE STREAM everything SET (value_capture_type = 'NEW_ROW')",
			}[dialect])
			initAndRun(" --field-names snake_case --heartbeat 200ms", `table=Null:@expire_at\+30d,null=never`,
				"its rows are embedded", "^heartbeat: \"200ms\"$")
			r.shell("spanbeam verify --config job.yaml --wait 1s").exits(0)
			initAndRun(" --mode log --ttl 7d --snapshot", "table=Order:@Seen,null=7d", "^key-index: true$", "! embed:")
			if r.count("changes") < 5 {
				t.Errorf("the log has %d documents", r.count("changes"))
			}
		})
	}
}
