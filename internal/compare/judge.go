package compare

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// Difference is one row on which a mirror and Spanner disagree, as pipelines.Difference describes it.
type Difference struct {
	Table   string
	Key     changestreams.Row
	Kind    string
	Columns []string
	Foreign bool
}

// The kinds of difference.
const (
	Missing = "missing"
	Extra   = "extra"
	Differs = "differs"
)

// Suspect is a row as Spanner had it at one time, and how its document differed.
type Suspect struct {
	Difference
	id bsoncore.Value
	// keys is nil for an id that no row can have.
	keys     changestreams.Row
	readTime time.Time
	// snapshot is shaped. It is nil if Spanner had no such row.
	snapshot *changestreams.Change
}

// judgeAll fetches the rows' documents, and holds one reply of the server at a time.
func (t *Table) judgeAll(ctx context.Context, rows []Suspect) (found Findings, err error) {
	if len(rows) == 0 {
		return found, nil
	}
	db := t.sink.DB()
	var oldest time.Time
	if t.rows.TTL.Expires() {
		record, err := state.Of(db).Collection(ctx, t.collection)
		if err != nil {
			return found, err
		}
		oldest = cmp.Or(record, &state.Collection{}).OldestCommit
	}
	ids, places := make([]bsoncore.Value, len(rows)), make(map[string]int, len(rows))
	for i, s := range rows {
		ids[i], places[bsondoc.MatchKey(s.id)] = s.id, i
	}
	verdicts := make([]verdict, len(rows))
	err = db.RetryLong(ctx, func(ctx context.Context) error {
		stored := make([]bool, len(rows))
		for document, err := range db.FindByID(ctx, t.collection, ids, nil) {
			if err != nil {
				return err
			}
			row, _ := bsondoc.ParseRow(document)
			if i, wanted := places[bsondoc.MatchKey(row.ID)]; wanted {
				stored[i], verdicts[i] = true, t.judge(&rows[i], row, oldest)
			}
		}
		for i := range rows {
			if !stored[i] && rows[i].snapshot != nil {
				verdicts[i] = t.judge(&rows[i], bsondoc.Row{ID: rows[i].id}, oldest)
			} else if !stored[i] {
				verdicts[i] = verdict{}
			}
		}
		return nil
	})
	found.Rows = int64(len(rows))
	for i, v := range verdicts {
		if v.mayHaveExpired {
			found.MayHaveExpired++
		} else if s := rows[i]; v.kind != "" {
			s.Kind, s.Columns = v.kind, v.columns
			found.Suspects = append(found.Suspects, s)
		}
	}
	return found, err
}

// verdict has no kind if the document is right.
type verdict struct {
	kind           string
	columns        []string
	mayHaveExpired bool
}

// judge goes by versions, so a row that is updated all the time is still judged on its other columns.
func (t *Table) judge(s *Suspect, stored bsondoc.Row, oldest time.Time) verdict {
	now := time.Now()
	stored = mirror.Trusted(stored, now)
	if s.snapshot == nil {
		if isShown(stored, now) && !stored.Base().After(bsondoc.LastVersionAt(s.readTime)) {
			return verdict{kind: Extra}
		}
		return verdict{}
	}
	copied, outcome := t.rows.Admit(s.snapshot, &stored, oldest, now)
	if outcome != mirror.Admitted {
		return verdict{mayHaveExpired: outcome == mirror.MayHaveExpired}
	}
	want := bsondoc.Merge(&stored, &copied)
	switch {
	case !want.Live() && stored.Whole() && !mirror.Expired(&stored, now) && want.ExpireAt.IsZero():
		return verdict{kind: Extra}
	case !want.Live() && stored.Whole() && !mirror.Expired(&stored, now):
		return verdict{kind: Differs, columns: []string{bsondoc.FieldExpireAt}}
	case !want.Live():
		return verdict{}
	case !stored.Whole():
		return verdict{kind: Missing}
	}
	if copied.Live() {
		want.KeepFields(copied.Has)
	}
	if columns := stored.Differences(&want); len(columns) > 0 {
		return verdict{kind: Differs, columns: columns}
	}
	return verdict{}
}

// isShown reports whether readers may see a stored row. One whose _sync was damaged may be.
func isShown(row bsondoc.Row, now time.Time) bool {
	return row.IsBlank() || row.Whole() && !mirror.Expired(&row, now)
}
