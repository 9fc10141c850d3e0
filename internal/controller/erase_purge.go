package controller

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

func (e *eraser) purge(ctx context.Context) (err error) {
	// A job may have made a collection since the survey.
	if e.collections, err = e.store.Collections(ctx); err != nil {
		return err
	}
	purge := writer.Purge{DB: e.sink.DB(), Key: e.key, UpTo: e.UpTo}
	for _, collection := range e.collections {
		switch isOurs := e.isOwned(collection); {
		case collection.Kind == string(documents.Log):
			err = e.purgeLog(ctx, purge, collection, isOurs)
		case collection.Kind != string(documents.Mirror):
			e.warn("collection %s holds a program's own documents, and was not searched", collection.Name)
		case isOurs || len(collection.Owners) == 0:
			err = e.purgeMirror(ctx, purge, collection, isOurs)
		}
		if err != nil {
			return err
		}
	}
	for _, job := range e.jobs {
		if job.HasSteps {
			e.warn("job %q has steps of its own, and what they store under another table or key was not searched",
				job.Name())
		}
		if job.records != nil {
			err = cmp.Or(err, e.purgeSavedKeys(ctx, job.Job))
		}
	}
	return cmp.Or(err, e.purgeLetters(ctx))
}

func (e *eraser) purgeLog(ctx context.Context, purge writer.Purge, collection state.Collection, isOurs bool) error {
	id := path.Base(e.database)
	if slices.ContainsFunc(collection.Owners, func(o state.Owner) bool {
		return !e.isOurs(o.Source) && path.Base(state.DatabaseOf(o.Source)) == id
	}) {
		if isOurs {
			e.warn("collection %s was not searched: it also has the log of another database named %s, "+
				"whose documents cannot be told from this one's", collection.Name, id)
		}
		return nil
	}
	var shapes []documents.Shape
	for _, job := range e.jobs {
		shapes = append(shapes, job.Shape)
	}
	for _, table := range e.family {
		purged, err := purge.Log(ctx, collection.Name, id, table, shapes)
		if e.Changes += purged.Rows; err != nil {
			return err
		}
		e.warnOfLeft(collection.Name, table.Name, purged)
	}
	return nil
}

func (e *eraser) warnOfLeft(collection, table string, purged writer.Purged) {
	if purged.HasOtherNames {
		e.warn("collection %s has keys of %s under names that no job gives them today, which were not searched: "+
			"erase again with the renames of that time", collection, table)
	}
	if purged.HasMaskedKeys {
		e.warn("collection %s has masked keys of %s, which were not searched: erase again with the mask key",
			collection, table)
	}
	if purged.Foreign > 0 {
		e.warn("collection %s keeps %s with that key, which spanbeam did not write", collection,
			terminal.Count(purged.Foreign, "document"))
	}
}

func (e *eraser) purgeMirror(ctx context.Context, purge writer.Purge, collection state.Collection, isOurs bool) error {
	root, isKnown := e.schemas[strings.ToLower(collection.Table)]
	isAbove := slices.ContainsFunc(e.family, func(t changestreams.Table) bool { return documents.KeyedUnder(t, root) })
	if !isKnown || !isAbove {
		return nil
	}
	// Only the settings that wrote a document tell which table is in which of its arrays.
	owner, isNamed := settings.Job{}, false
	if at := slices.IndexFunc(e.jobs, func(job savedJob) bool {
		return job.IsMirror() && job.Sink.Layout.CollectionFor(job.source, root.Name) == collection.Name &&
			strings.EqualFold(job.Sink.Layout.RootOf(root.Name), root.Name)
	}); at >= 0 {
		owner, isNamed = e.jobs[at].Job, true
	}
	const advice = "erase again with the settings of the job that wrote it"
	if !isOurs && !isNamed {
		e.warn("collection %s was not searched, since nothing tells which database it mirrors: if this one, %s",
			collection.Name, advice)
		return nil
	}
	kept := mirror.NewTable(owner, e.schemas, root)
	if e.inFamily(root.Name) {
		purged, err := purge.Documents(ctx, collection.Name, root, &kept)
		e.Rows += purged.Rows
		e.warnOfLeft(collection.Name, root.Name, purged)
		return err
	}
	var embedded []mirror.Table
	for _, table := range e.family {
		if strings.EqualFold(owner.Sink.Layout.RootOf(table.Name), root.Name) {
			embedded = append(embedded, mirror.NewTable(owner, e.schemas, table))
		}
	}
	if isNamed && len(embedded) == 0 {
		return nil
	}
	purged, err := purge.Embedded(ctx, collection.Name, root, &kept, embedded)
	if e.Rows += purged.Rows; purged.HasArrays && !isNamed {
		e.warn("the embedded rows in collection %s were not searched, since no job has it today: %s",
			collection.Name, advice)
	}
	return err
}

func (e *eraser) purgeLetters(ctx context.Context) error {
	var ids []string
	err := e.sink.DB().RetryLong(ctx, func(ctx context.Context) error {
		ids = nil
		for letter, err := range e.store.DeadLetters(ctx, "") {
			if c := letter.Change; err != nil {
				return err
			} else if e.isOurs(c.Source) && e.inFamily(c.Table) && !c.CommitTimestamp.After(e.UpTo) &&
				e.key.Covers(c.RowKey) {
				ids = append(ids, letter.ID)
			}
		}
		return nil
	})
	if err == nil && len(ids) > 0 {
		e.DeadLetters, err = e.store.DeleteDeadLetters(ctx, "", ids...)
	}
	return err
}

// purgeSavedKeys has an audit, a copy or a rewrite that stands at the key begin again.
func (e *eraser) purgeSavedKeys(ctx context.Context, job settings.Job) error {
	records, err := e.store.Tables(ctx, job.Name())
	if err != nil {
		return err
	}
	for _, record := range records {
		if !e.inFamily(record.Name) && !e.inFamily(job.Sink.Layout.RootOf(record.Name)) {
			continue
		}
		if err := e.purgeRecord(ctx, job, record); errors.Is(err, state.ErrRace) {
			return e.purgeSavedKeys(ctx, job)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (e *eraser) purgeRecord(ctx context.Context, job settings.Job, record reconcile.Table) (err error) {
	isKey := func(saved changestreams.Row) bool {
		// What does not open is under another mask key, which the erasure reports.
		key, _ := shaping.Unseal(ctx, job, saved)
		return e.key.Covers(key)
	}
	isID := func(saved []byte) bool {
		return saved != nil && e.key.CoversID(bsondoc.IDOf(saved), e.family[0].Keys[0].Name)
	}
	if task := record.Rewrite; task != nil && job.IsMirror() && isID(task.After) {
		e.Keys++
		_, err = e.store.SaveRewrite(ctx, record, nil)
	}
	var ranges []backfill.Range
	if record.Copy != nil {
		ranges = record.Copy.Ranges
	} else if record.Mark != nil && isKey(record.Mark.Range.After) {
		e.warn("job %q has the key as the place of a backfill by an older spanbeam: run it, and that goes", job.Name())
	}
	switch audit := &record.Audit; {
	case err != nil:
	case slices.ContainsFunc(ranges, func(r backfill.Range) bool { return isKey(r.After) || isKey(r.Until) }):
		// Lanes hold their ranges and save them again, so the whole copy is replaced. The audit's place goes with it.
		now, err := settings.FromSpanner(ctx, e.job, (*dao.ChangeStreamDao).Now)
		if err != nil {
			return err
		}
		old := record.Copy
		record.Copy = reconcile.NewCopy(now, old.Reason, old.Policy, ranges[0].Slot)
		if old.NotBefore.After(now) {
			record.Copy.NotBefore = old.NotBefore
		}
		e.Keys++
		return e.store.SaveSteps(ctx, []reconcile.Step{{Record: record, Changed: true, NewCopy: true}})
	case isKey(audit.AfterKey) || isID(audit.AfterID):
		e.Keys++
		audit.GiveUp(audit.PassEndedAt, audit.Problem)
		return e.store.SaveAudit(ctx, record)
	}
	return err
}
