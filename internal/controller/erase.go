package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/rowkey"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

// Erased sums up [Controller.Erase], as pipelines.Erased describes it.
type Erased struct {
	Tables                           []string
	UpTo                             time.Time
	Changes, Rows, DeadLetters, Keys int64
	Warnings                         []string
}

// eraser is one erasure. Nothing that it logs or returns holds the key.
type eraser struct {
	*Controller
	Erased
	database string
	// schemas has the database's tables, and those that jobs remember. Present has only the former.
	schemas, present mirror.Schemas
	// jobs are those with a position on the database, and last the one that was given.
	jobs []savedJob
	// family is the row's table, and then those under it.
	family      []changestreams.Table
	key         rowkey.Key
	maskKeyID   string
	collections []state.Collection
}

type savedJob struct {
	settings.Job
	source  changestreams.Source
	records []reconcile.Table
}

// Erase removes what any job has stored about a row of the job's database, and about the rows under it. The key is
// given as columns, or else as text.
func (c *Controller) Erase(ctx context.Context, table string, key changestreams.Row, keyText string) (Erased, error) {
	e := &eraser{Controller: c, database: c.job.Read.Source.Database}
	err := e.survey(ctx)
	if err == nil {
		err = e.findFamily(table)
	}
	if err == nil {
		err = e.readKey(ctx, key, keyText)
	}
	if err == nil {
		err = e.checkGone(ctx)
	}
	if err != nil {
		return Erased{}, err
	}
	erasure := state.Erasure{
		Database: e.database, Tables: e.Tables, MaskKeyID: e.maskKeyID, UpTo: e.UpTo,
		Keys: []changestreams.Row{e.key.Masked(documents.Table{})},
	}
	for _, job := range e.jobs {
		for _, table := range e.Tables {
			erasure.Keys = append(erasure.Keys, e.key.Masked(job.Sink.Layout.Table(table)))
		}
	}
	maskKeyIDs, err := c.store.SaveErasure(ctx, erasure)
	if err != nil {
		return Erased{}, err
	}
	if err = retry.Sleep(ctx, writer.ErasureWait); err == nil {
		err = e.purge(ctx)
	}
	if err != nil {
		return e.Erased, fmt.Errorf("the erasure is recorded but not finished, so run it again: %w", err)
	}
	for _, job := range e.jobs {
		if e.masksKey(job) && job.MaskKeyID != "" && !slices.Contains(maskKeyIDs, job.MaskKeyID) {
			return e.Erased, fmt.Errorf("job %q masks the key under another mask key, so it still has the row: "+
				"erase it again with that one", job.Name())
		}
	}
	return e.Erased, nil
}

func (e *eraser) warn(format string, arguments ...any) {
	if warning := fmt.Sprintf(format, arguments...); !slices.Contains(e.Warnings, warning) {
		e.Warnings = append(e.Warnings, warning)
	}
}

func (e *eraser) isOurs(source changestreams.Source) bool {
	return state.DatabaseOf(source) == e.database
}

// isOwned reports whether a collection is recorded as written from the database.
func (e *eraser) isOwned(collection state.Collection) bool {
	return slices.ContainsFunc(collection.Owners, func(o state.Owner) bool { return e.isOurs(o.Source) })
}

func (e *eraser) survey(ctx context.Context) error {
	tables, err := settings.FromSpanner(ctx, e.job, (*dao.ChangeStreamDao).AllTables)
	if err != nil {
		return err
	}
	positions, err := e.store.Positions(ctx)
	if err != nil {
		return err
	}
	var remembered []changestreams.Table
	for _, position := range positions {
		if !e.isOurs(position.Source) {
			continue
		}
		job, err := settings.Job{MaskKey: e.job.MaskKey, Process: e.job.Process}.As(position)
		records, recordsErr := e.store.Tables(ctx, position.Job)
		if err := cmp.Or(err, recordsErr); err != nil {
			return err
		}
		e.jobs = append(e.jobs, savedJob{job, position.Source, records})
		for _, record := range records {
			if len(record.Applied.Keys) > 0 {
				remembered = append(remembered, record.Schema())
			}
		}
	}
	e.jobs = append(e.jobs, savedJob{Job: e.job, source: changestreams.NewSource(e.database, e.job.Read.Source.Stream)})
	e.schemas, e.present = mirror.SchemasOf(slices.Concat(remembered, tables)), mirror.SchemasOf(tables)
	if e.collections, err = e.store.Collections(ctx); err == nil && len(e.collections) == 0 {
		// A record in the wrong place would pass for an erasure.
		err = fmt.Errorf("no job has written to MongoDB database %s", e.sink.DB().Name())
	}
	if len(e.jobs) == 1 && !slices.ContainsFunc(e.collections, e.isOwned) {
		e.warn("no job in this target reads %s: an erasure holds only for jobs that spell the path so", e.database)
	}
	return err
}

// findFamily follows interleaving, and what any job embeds.
func (e *eraser) findFamily(name string) error {
	table, isKnown := e.schemas[strings.ToLower(name)]
	if !isKnown {
		// The name is not shown, in case it is the key in the wrong place.
		return errors.New("the database has no such table, and no job remembers one")
	}
	others := slices.SortedFunc(maps.Values(e.schemas), func(a, b changestreams.Table) int {
		return strings.Compare(a.Name, b.Name)
	})
	e.family, e.Tables = []changestreams.Table{table}, []string{table.Name}
	for i := 0; i < len(e.family); i++ {
		for _, other := range others {
			isEmbedded := slices.ContainsFunc(e.jobs, func(job savedJob) bool {
				parent, _ := job.Sink.Layout.EmbeddedIn(other.Name)
				return strings.EqualFold(parent, e.family[i].Name)
			})
			if (isEmbedded || other.Parent == e.family[i].Name) && documents.KeyedUnder(other, table) &&
				!e.inFamily(other.Name) {
				e.family, e.Tables = append(e.family, other), append(e.Tables, other.Name)
			}
		}
	}
	for _, other := range others {
		if !e.isPresent(other) && !e.inFamily(other.Name) && documents.KeyedUnder(other, table) {
			e.warn("table %s was dropped, so nothing tells whether it was interleaved in %s: "+
				"if it was, erase its rows one by one", other.Name, table.Name)
		}
	}
	return nil
}

func (e *eraser) inFamily(table string) bool {
	return slices.ContainsFunc(e.Tables, func(name string) bool { return strings.EqualFold(name, table) })
}

func (e *eraser) isPresent(table changestreams.Table) bool {
	_, isPresent := e.present[strings.ToLower(table.Name)]
	return isPresent
}

func (e *eraser) readKey(ctx context.Context, given changestreams.Row, text string) (err error) {
	table := rowkey.Table{Name: e.family[0].Name, Columns: e.family[0].Keys, Shape: e.job.Shape}
	if len(given) > 0 {
		given, err = table.Resolve(given)
	} else {
		given, err = table.Parse(text)
	}
	if err != nil {
		return err
	} else if len(given) < len(table.Columns) {
		return fmt.Errorf("give the whole key of %s, as %s", table.Name, table.Form())
	}
	var hash changestreams.Mask
	if e.job.MaskKey != "" {
		if hash, err = e.job.Mask(ctx, documents.MaskHash); err != nil {
			return err
		}
		e.maskKeyID = settings.IDOfMask(hash)
	}
	e.key = rowkey.New(given, hash)
	if at := slices.IndexFunc(e.jobs, e.masksKey); at >= 0 && hash == nil {
		return fmt.Errorf("job %q masks the key, and %w", e.jobs[at].Name(), settings.ErrNoMaskKey)
	}
	return nil
}

func (e *eraser) masksKey(job savedJob) bool {
	return slices.ContainsFunc(e.Tables, func(table string) bool {
		return slices.ContainsFunc(e.key, func(part rowkey.Part) bool {
			return job.Sink.Layout.Table(table).MaskOf(part.Name) != ""
		})
	})
}

// checkGone sets the time of the erasure, and looks at what Spanner had then.
func (e *eraser) checkGone(ctx context.Context) (err error) {
	if e.UpTo, err = settings.FromSpanner(ctx, e.job, (*dao.ChangeStreamDao).Now); err != nil {
		return err
	}
	var remaining []string
	for _, table := range e.family {
		if !e.isPresent(table) {
			continue
		}
		table.Values = nil
		firstRow := func(d *dao.ChangeStreamDao, ctx context.Context) (dao.Page, error) {
			return d.ReadUnder(ctx, table, []changestreams.Row{e.key.Masked(documents.Table{})}, e.UpTo, 1)
		}
		page, err := settings.FromSpanner(ctx, e.job, firstRow)
		at := slices.IndexFunc(e.jobs, func(job savedJob) bool {
			return job.Sink.Keeps && job.IsMirror() && slices.ContainsFunc(job.records, func(r reconcile.Table) bool {
				return r.Name == table.Name && (r.Applied.State == reconcile.Followed || r.Mark != nil)
			})
		})
		switch {
		case errors.Is(err, dao.ErrDenied) && at < 0:
			e.warn("table %s may not be read, so nothing tells whether Spanner still has the row", table.Name)
		case err != nil:
			return err
		case len(page.Rows) > 0 && at >= 0:
			return fmt.Errorf("table %s still has that key in Spanner, so the mirror of job %q would copy it again: "+
				"delete it there first", table.Name, e.jobs[at].Name())
		case len(page.Rows) > 0:
			remaining = append(remaining, table.Name)
		}
	}
	if len(remaining) > 0 {
		e.warn("Spanner still has that key in %s, so later changes, a delete too, will be stored",
			terminal.List(remaining))
	}
	return nil
}
