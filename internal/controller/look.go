package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

// survey is both ends of a job at one look.
type survey struct {
	reconcile.Facts
	// saved is nil if the job has no position.
	saved *documents.Position
	// orphaned says that it has records all the same, which do not count.
	orphaned bool
	listed   map[string]collections.Listed
	claimed  []state.Collection
	// tables are those that the job keeps. Fit sets them.
	tables []changestreams.Table
}

// survey reads the records first. So whoever saved them had seen no later catalog, position or collection than we do.
func (c *Controller) survey(ctx context.Context) (s survey, err error) {
	s.Job = c.job
	if !c.job.OneOff {
		if s.Records, err = c.store.Tables(ctx, c.job.Name()); err != nil {
			return s, err
		}
	}
	if s.saved, err = c.position(ctx); err != nil {
		return s, err
	}
	if s.saved != nil {
		s.Position = *s.saved
	}
	if s.claimed, err = c.store.Collections(ctx); err != nil {
		return s, err
	}
	if s.Catalog, err = settings.FromSpanner(ctx, c.job, (*dao.ChangeStreamDao).Catalog); err != nil {
		return s, err
	}
	c.sink.Learn(s.Catalog.Tables, s.Records)
	s.listed, err = c.sink.Collections.List(ctx)
	s.Collections = map[string]reconcile.Collection{}
	for name, listed := range s.listed {
		s.Collections[name] = reconcile.Collection{UUID: listed.UUID()}
	}
	for _, record := range s.claimed {
		if found, exists := s.Collections[record.Name]; exists && cmp.Or(record.UUID, found.UUID) == found.UUID {
			unkept := record.Unkept(s.Catalog.Stream.Source)
			if found.TTL = unkept.TTL; unkept.Mixed {
				found.TTL = "several"
			}
			for _, owner := range record.Owners {
				if isOurs := owner.Job == c.job.Name(); isOurs && owner.Keeps {
					found.Table = record.Table
				} else if !isOurs && (owner.Keeps || owner.Source != s.Catalog.Stream.Source) {
					found.Taken = true
				}
			}
			s.Collections[record.Name] = found
		}
	}
	return s, err
}

// fit returns why the job cannot run on the surveyed catalog.
func (s *survey) fit() (err error) {
	if s.tables, err = reconcile.Fit(s.Job, s.Catalog, s.Records); err != nil {
		return err
	}
	_, err = reconcile.CheckCapture(s.Job, s.Catalog.Stream)
	return err
}

// Look is what one look at both ends has left.
type Look struct {
	Stream   dao.StreamInfo
	Position documents.Position
	// Records are the job's, with the plan applied.
	Records []reconcile.Table
}

// errOtherEpoch means that a run's epoch is over. Its lanes find out what that means for them.
var errOtherEpoch = errors.New("the job has gone on to another epoch")

// Look plans for a run in that epoch, and saves the plan. It fails as a start would, if the job no longer fits.
func (c *Controller) Look(ctx context.Context, epoch int64) (Look, error) {
	for {
		s, err := c.survey(ctx)
		isNewer := func(record reconcile.Table) bool { return record.Epoch > epoch }
		switch {
		case errors.Is(err, dao.ErrStreamGone):
			return Look{}, fmt.Errorf("%w: %w", documents.ErrChangesGone, err)
		case err != nil:
			return Look{}, err
		case s.Position.Epoch != epoch || s.Position.Settings != c.job.Stored() ||
			slices.ContainsFunc(s.Records, isNewer):
			return Look{}, errOtherEpoch
		}
		if err := s.fit(); err != nil {
			return Look{}, err
		}
		if look, err := c.apply(ctx, s, false); !errors.Is(err, state.ErrRace) {
			return look, err
		}
	}
}

// apply prepares the collections, and only then saves the plan, since that lets the copies begin.
func (c *Controller) apply(ctx context.Context, s survey, atStart bool) (Look, error) {
	steps := reconcile.Plan(s.Facts)
	c.expect(ctx, s.tables)
	if err := c.prepare(ctx, s, steps, atStart); err != nil {
		return Look{}, err
	}
	// A race leaves the other tables' steps saved, so they are logged either way.
	saveErr := c.store.SaveSteps(ctx, steps)
	for _, note := range Summarize(steps) {
		if !note.Warning {
			c.log.Info("plan", "tables", note.Tables, "action", note.Text)
		} else if !atStart && note.isNews {
			c.log.Warn(note.Text, "tables", note.Tables)
		}
	}
	if err := cmp.Or(saveErr, c.releaseUnused(ctx, s, steps)); err != nil {
		return Look{}, err
	}
	look := Look{Stream: s.Catalog.Stream, Position: s.Position}
	for _, step := range steps {
		if step.Changed {
			step.Record.Revision++
		}
		if !step.Waiting {
			look.Records = append(look.Records, step.Record)
		}
	}
	return look, nil
}

// expect gives each table its metrics.
func (c *Controller) expect(ctx context.Context, tables []changestreams.Table) {
	metrics := c.job.Process.Telemetry()
	for _, table := range tables {
		metrics.ExpectTable(ctx, table.Name)
	}
}

// prepare looks at every collection at a start, and later at those that something has happened to.
func (c *Controller) prepare(ctx context.Context, s survey, steps []reconcile.Step, all bool) error {
	due := map[string]bool{}
	for _, step := range steps {
		_, hasView := s.listed[step.Record.Applied.Collection+documents.LiveSuffix]
		due[step.Record.Name] = all || step.Changed || !hasView && !step.Waiting
	}
	tables := slices.DeleteFunc(slices.Clone(s.tables), func(t changestreams.Table) bool { return !due[t.Name] })
	if len(tables) == 0 {
		return nil
	}
	if err := c.sink.Collections.PrepareAll(ctx, c.sink.Specs(s.Catalog.Stream.Source, tables)); err != nil {
		return err
	}
	listed, err := c.sink.Collections.List(ctx)
	for i := range steps {
		if applied := &steps[i].Record.Applied; applied.State == reconcile.Followed {
			applied.UUID = cmp.Or(applied.UUID, listed[applied.Collection].UUID())
		}
	}
	return err
}

// releaseUnused frees the mirrors' collections that the job has left, for another job to keep.
func (c *Controller) releaseUnused(ctx context.Context, s survey, steps []reconcile.Step) error {
	inUse := map[string]bool{}
	for _, step := range steps {
		if applied := step.Record.Applied; applied.State != reconcile.Stale {
			inUse[applied.Collection] = true
		}
	}
	for _, table := range s.tables {
		if parent, _ := c.job.Sink.Layout.EmbeddedIn(table.Name); parent == "" {
			inUse[c.job.Sink.Layout.CollectionFor(s.Catalog.Stream.Source, table.Name)] = true
		}
	}
	keeper := state.Owner{Job: c.job.Name(), Source: s.Catalog.Stream.Source, Keeps: true}
	for _, record := range s.claimed {
		if record.Table != "" && !inUse[record.Name] && slices.ContainsFunc(record.Owners, keeper.Is) {
			if err := c.store.Release(ctx, record.Name, c.job.Name()); err != nil {
				return err
			}
		}
	}
	return nil
}

// Note is one action or warning of a plan, with the tables that it is for.
type Note struct {
	Tables, Text string
	Warning      bool

	isNews bool
}

// Summarize returns each action and warning of a plan once, so that a thousand new tables take one line.
func Summarize(steps []reconcile.Step) (notes []Note) {
	tables := map[string][]string{}
	for _, step := range steps {
		for i, text := range slices.Concat(step.Actions, step.Warnings) {
			if tables[text] == nil {
				notes = append(notes, Note{
					Text: text, Warning: i >= len(step.Actions), isNews: step.Changed || step.Waiting,
				})
			}
			tables[text] = append(tables[text], step.Record.Name)
		}
	}
	for i := range notes {
		notes[i].Tables = terminal.List(tables[notes[i].Text])
	}
	return notes
}
