package state

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/reconcile"
)

// ErrRace means that another writer changed a record since it was read.
var ErrRace = errors.New("another run is changing the job's records")

// storedTable is a table's record in either format.
type storedTable struct {
	reconcile.Table `bson:",inline"`
	Format          int `bson:"format"`
	// OldEpoch is the highest there is, which keeps a run of format 1 from replacing the record.
	OldEpoch int64 `bson:"epoch"`

	// The rest is format 1.
	Columns []string       `bson:"columns,omitempty"`
	Rows    int64          `bson:"rows,omitempty"`
	Since   time.Time      `bson:"since,omitempty"`
	After   []storedColumn `bson:"after,omitempty"`
	Done    bool           `bson:"done,omitempty"`
}

func (t storedTable) load() reconcile.Table {
	if t.Format == 1 {
		read := backfill.Range{After: loadedRow(t.After), Rows: t.Rows, Since: t.Since, Done: t.Done}
		t.Mark = &reconcile.Mark{Columns: t.Columns, Range: read}
	}
	return t.Table
}

func (s Store) tables() *mongo.Collection {
	return s.db.Collection(bsondoc.Backfills, options.Collection().SetRegistry(exactTimes))
}

func tableID(job, table string) bson.D {
	return mongodb.ByID(bson.D{{Key: "job", Value: job}, {Key: "table", Value: table}})
}

func (s Store) loadTables(ctx context.Context, filter bson.D) ([]reconcile.Table, error) {
	stored, err := loadRecords[storedTable](ctx, s, bsondoc.Backfills, filter)
	if err != nil {
		return nil, fmt.Errorf("loading the records of tables: %w", err)
	}
	return convert(stored, storedTable.load), nil
}

// Tables returns a job's records, in order of table.
func (s Store) Tables(ctx context.Context, job string) ([]reconcile.Table, error) {
	return s.loadTables(ctx, mongodb.Field("job", job))
}

// TablesBeingCopied returns those of a job's records whose copy is not done.
func (s Store) TablesBeingCopied(ctx context.Context, job string) ([]reconcile.Table, error) {
	return s.loadTables(ctx, append(mongodb.Field("job", job), mongodb.Field("copy.done", false)...))
}

// Marks returns every job's record of a table that is in format 1, and has not been left out.
func (s Store) Marks(ctx context.Context, table string) ([]reconcile.Table, error) {
	return s.loadTables(ctx, bson.D{
		{Key: "table", Value: table}, {Key: "format", Value: 1},
		{Key: "columns.0", Value: mongodb.Field("$exists", true)},
	})
}

// SaveSteps saves the records that a plan has changed. Those that someone else has changed meanwhile stay as they are,
// and it then returns [ErrRace]. It leaves alone the progress of tasks that go on.
func (s Store) SaveSteps(ctx context.Context, steps []reconcile.Step) error {
	var writes []mongo.WriteModel
	for _, step := range steps {
		if step.Changed {
			writes = append(writes, writeOf(step))
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return s.db.Retry(ctx, func(ctx context.Context) error {
		result, err := s.tables().BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false))
		raced := mongo.IsDuplicateKeyError(err) || err == nil &&
			result.MatchedCount+result.UpsertedCount < int64(len(writes))
		if raced {
			return ErrRace
		}
		return err
	})
}

func writeOf(step reconcile.Step) mongo.WriteModel {
	record := step.Record
	guard := tableID(record.Job, record.Name)
	if record.Revision == 0 {
		record.Revision = 1
		guard = append(guard, mongodb.Field("revision", mongodb.Field("$exists", false))...)
		stored := storedTable{Table: record, Format: recordFormat, OldEpoch: math.MaxInt64}
		return mongo.NewReplaceOneModel().SetFilter(guard).SetReplacement(stored).SetUpsert(true)
	}
	guard = append(guard, bson.E{Key: "revision", Value: record.Revision},
		bson.E{Key: "runEpoch", Value: mongodb.Field("$lte", record.Epoch)})
	set := bson.D{
		{Key: "runEpoch", Value: record.Epoch}, {Key: "revision", Value: record.Revision + 1},
		{Key: "applied", Value: record.Applied},
	}
	if step.NewCopy {
		// The pass of the audit begins again too, since the keys may now be others.
		audit := reconcile.Audit{ComparedAt: record.Audit.ComparedAt, Mended: record.Audit.Mended}
		set = append(set, bson.E{Key: "copy", Value: record.Copy}, bson.E{Key: "audit", Value: audit})
	}
	if step.NewRewrite {
		set = append(set, bson.E{Key: "rewrite", Value: record.Rewrite})
	}
	return mongo.NewUpdateOneModel().SetFilter(guard).SetUpdate(mongodb.Field("$set", set))
}

// setIn changes fields of a table's record, if the guard matches it.
func setIn(job, table string, guard, fields bson.D) mongo.WriteModel {
	return mongo.NewUpdateOneModel().SetFilter(append(tableID(job, table), guard...)).SetUpdate(mongodb.Field("$set",
		fields))
}

// writeTables reports whether any guard matched.
func (s Store) writeTables(ctx context.Context, writes ...mongo.WriteModel) (matched bool, err error) {
	err = s.db.Retry(ctx, func(ctx context.Context) error {
		result, err := s.tables().BulkWrite(ctx, writes)
		matched = err == nil && result.MatchedCount > 0
		return err
	})
	return matched, err
}

// SaveProgress saves how far ranges are copied. It passes over a step of a copy that has been replaced, one of a range
// that has been divided since, one that another run is ahead of, and one that does not follow on from what is saved.
func (s Store) SaveProgress(ctx context.Context, job string, steps []backfill.Progress) error {
	_, err := s.writeTables(ctx, convert(steps, func(p backfill.Progress) mongo.WriteModel {
		path, rows := rangePath(p.Index), mongodb.Field("$gte", p.RowsBefore)
		if !p.Range.Done {
			rows = append(rows, mongodb.Field("$lte", p.Range.Rows)...)
		}
		guard := append(unfinishedRange(p.Copy, p.Index, p.Range.ID), bson.E{Key: path + ".rows", Value: rows})
		return setIn(job, p.Table, guard, mongodb.Field(path, p.Range))
	})...)
	return err
}

func rangePath(index int) string { return fmt.Sprint("copy.ranges.", index) }

func unfinishedRange(copyID int64, index int, id int64) bson.D {
	isSame := mongodb.Field("$eq", id)
	if id == 0 {
		// Earlier versions stored none.
		isSame = mongodb.Field("$not", mongodb.Field("$gt", 0))
	}
	path := rangePath(index)
	return bson.D{
		{Key: "copy.id", Value: copyID}, {Key: path + ".id", Value: isSame}, {Key: path + ".done", Value: false},
	}
}

// SaveDivision narrows a range and adds the others, all or nothing. It reports false if the copy's ranges are no longer
// those that were divided.
func (s Store) SaveDivision(ctx context.Context, job string, d backfill.Division) (bool, error) {
	task, path := d.Task, rangePath(d.Task.Index)
	guard := append(unfinishedRange(task.Copy, task.Index, task.Range.ID),
		mongodb.Field("copy.ranges", mongodb.Field("$size", task.Ranges))...)
	// The lane is ahead of what is stored, so the rest of the range stays as it was saved.
	set := bson.D{
		{Key: path + ".id", Value: d.Narrowed.ID}, {Key: path + ".until", Value: d.Narrowed.Until},
		{Key: path + ".estimate", Value: d.Narrowed.Estimate},
	}
	for i, r := range d.Added {
		set = append(set, bson.E{Key: rangePath(task.Ranges + i), Value: r})
	}
	return s.writeTables(ctx, setIn(job, task.Table.Name, guard, set))
}

// SaveSweep saves that a table's copy is done, and whether it must be swept again. It reports false if the copy is no
// longer as the record has it.
func (s Store) SaveSweep(ctx context.Context, record reconcile.Table, againAt time.Time) (bool, error) {
	guard := bson.D{{Key: "copy.id", Value: record.Copy.ID}, {Key: "copy.done", Value: record.Copy.Done}}
	return s.writeTables(ctx, setIn(record.Job, record.Name, guard,
		bson.D{{Key: "copy.done", Value: true}, {Key: "copy.sweepAgainAt", Value: againAt}}))
}

// SaveRewrite saves how far a table's rewrite has come. It reports false if that has ended or been replaced.
func (s Store) SaveRewrite(ctx context.Context, record reconcile.Table, after []byte) (bool, error) {
	guard := mongodb.Field("rewrite.id", record.Rewrite.ID)
	return s.writeTables(ctx, setIn(record.Job, record.Name, guard, mongodb.Field("rewrite.after", after)))
}

// EndRewrite saves that the tables' rewrite is done.
func (s Store) EndRewrite(ctx context.Context, records []reconcile.Table) error {
	_, err := s.writeTables(ctx, convert(records, func(r reconcile.Table) mongo.WriteModel {
		return setIn(r.Job, r.Name, mongodb.Field("rewrite.id", r.Rewrite.ID), mongodb.Field("rewrite", bson.Null{}))
	})...)
	return err
}

// SaveAudit saves a record's Audit, unless there has been another plan for the table.
func (s Store) SaveAudit(ctx context.Context, record reconcile.Table) error {
	guard := mongodb.Field("revision", record.Revision)
	_, err := s.writeTables(ctx, setIn(record.Job, record.Name, guard, mongodb.Field("audit", record.Audit)))
	return err
}

// DeleteTables removes a job's records of its tables.
func (s Store) DeleteTables(ctx context.Context, job string) error {
	return s.db.Retry(ctx, func(ctx context.Context) error {
		_, err := s.tables().DeleteMany(ctx, mongodb.Field("job", job))
		return err
	})
}
