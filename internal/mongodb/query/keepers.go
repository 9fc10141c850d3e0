package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// keeper is a job with a saved position, and its record of one table that it has stored.
type keeper struct {
	job      settings.Job
	position documents.Position
	record   reconcile.Table
}

// keepersOf takes "" for any job, and for any table.
func keepersOf(ctx context.Context, store state.Store, name, table string) (keepers []keeper, err error) {
	positions, err := store.Positions(ctx)
	for _, position := range positions {
		if name != "" && position.Job != name {
			continue
		}
		job, err := settings.Job{}.As(position)
		records, recordsErr := store.Tables(ctx, position.Job)
		if err := cmp.Or(err, recordsErr); err != nil {
			return nil, err
		}
		for _, record := range records {
			if record.Applied.Collection != "" && (table == "" || strings.EqualFold(record.Name, table)) {
				keepers = append(keepers, keeper{job, position, record})
			}
		}
	}
	return keepers, err
}

var errManyCollections = errors.New("each table has its own collection, so name one")

// findCollection goes by the settings if they name one, and otherwise by where jobs have stored the table.
func (s *search) findCollection(ctx context.Context) error {
	names, err := s.DB.ListCollectionNames(ctx, bson.D{})
	if err != nil {
		return err
	}
	all, err := keepersOf(ctx, state.Of(s.DB), s.Job, s.Table)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(k keeper) bool {
		return k.job.IsMirror() || s.Source != "" && !strings.EqualFold(k.position.Source.Short(), s.Source.Short())
	})
	var used []string
	for _, k := range all {
		used = append(used, k.record.Applied.Collection)
	}
	used = slices.Compact(slices.Sorted(slices.Values(used)))
	s.collection = spelling(names, s.Layout.CollectionFor(s.Source, s.Table))
	isNamed := cmp.Or(s.Layout.Table(s.Table).Collection, s.Layout.Collection) != ""
	if !isNamed && len(used) > 0 && !slices.Contains(used, s.collection) {
		if s.collection = used[0]; len(used) > 1 && s.Table != "" {
			return fmt.Errorf("the table has logs in %s: name the job or the collection", strings.Join(used, " and "))
		} else if len(used) > 1 {
			return errManyCollections
		}
	}
	s.keepers = slices.DeleteFunc(all, func(k keeper) bool { return k.record.Applied.Collection != s.collection })
	if len(s.keepers) > 0 && s.Source != "" {
		s.Source = s.keepers[0].position.Source // as Spanner spells the stream
	}
	isSplit := s.isSplit(s.Layout) ||
		!isNamed && slices.ContainsFunc(s.keepers, func(k keeper) bool { return s.isSplit(k.job.Sink.Layout) })
	if s.Table == "" && isSplit {
		return errManyCollections
	}
	return nil
}

// isSplit reports whether a layout has more than one collection.
func (s *search) isSplit(layout documents.Layout) bool {
	common := layout.CollectionFor(s.Source, "")
	for table := range layout.Tables {
		if layout.CollectionFor(s.Source, table) != common {
			return true
		}
	}
	return layout.CollectionFor(s.Source, "table") != common
}
