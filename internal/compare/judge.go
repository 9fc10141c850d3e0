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
	address bsondoc.Address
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
	kept, err := t.sink.Mirrored(ctx, t.source, t.Schema)
	if err != nil {
		return found, err
	}
	var oldest time.Time
	if kept.TTL.Expires() {
		record, err := state.Of(db).Collection(ctx, t.collection)
		if err != nil {
			return found, err
		}
		oldest = cmp.Or(record, &state.Collection{}).OldestCommit
	}
	var ids []bsoncore.Value
	places := make(map[string][]int, len(rows))
	for i, s := range rows {
		key := bsondoc.MatchKey(s.address.ID)
		if places[key] = append(places[key], i); len(places[key]) == 1 {
			ids = append(ids, s.address.ID)
		}
	}
	verdicts := make([]verdict, len(rows))
	err = db.RetryLong(ctx, func(ctx context.Context) error {
		stored := make([]bool, len(rows))
		for document, err := range db.FindByID(ctx, t.collection, ids, nil) {
			if err != nil {
				return err
			}
			parsed, _ := kept.Parse(document)
			for _, i := range places[bsondoc.MatchKey(parsed.ID)] {
				stored[i], verdicts[i] = true, judge(kept, &rows[i], &parsed, oldest)
			}
		}
		for i := range rows {
			if !stored[i] && rows[i].snapshot != nil {
				verdicts[i] = judge(kept, &rows[i], &bsondoc.Row{ID: rows[i].address.ID}, oldest)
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
func judge(t *mirror.Table, s *Suspect, document *bsondoc.Row, oldest time.Time) verdict {
	now := time.Now()
	stored := *document.At(s.address.Path)
	mirror.Distrust(&stored, now)
	if t.AwaitsRoot(document, now) {
		return verdict{}
	} else if s.snapshot == nil {
		if matters(t, &stored, now) && !stored.Base().After(bsondoc.LastVersionAt(s.readTime)) {
			return verdict{kind: Extra}
		}
		return verdict{}
	}
	copied, outcome := t.Admit(s.snapshot, &stored, oldest, now)
	if outcome != mirror.Admitted {
		return verdict{mayHaveExpired: outcome == mirror.MayHaveExpired}
	}
	want := bsondoc.Merge(&stored, &copied)
	switch {
	case s.snapshot.Failure != "":
		return verdict{kind: Missing}
	case !want.Live() && t.Embedding != nil && stored.Hidden():
		return verdict{kind: Extra}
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
	if columns := append(stored.Differences(&want), stored.WrongArrays(t.Arrays)...); len(columns) > 0 {
		return verdict{kind: Differs, columns: columns}
	}
	return verdict{}
}

// matters reports whether readers may notice a stored row. They may see one whose _sync was damaged, and an
// embedded one that is hidden hides its document.
func matters(t *mirror.Table, row *bsondoc.Row, now time.Time) bool {
	if t.Embedding != nil {
		return row.Whole() || row.Hidden()
	}
	return row.IsBlank() && !row.HasArrays() || row.Whole() && !mirror.Expired(row, now)
}
