package state

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

type storedPosition struct {
	Job      string               `bson:"_id"`
	Format   int                  `bson:"format"`
	Source   changestreams.Source `bson:"source"`
	Epoch    int64                `bson:"epoch"`
	Start    exactTime            `bson:"start"`
	Time     exactTime            `bson:"time"`
	Gaps     []storedGap          `bson:"gaps"`
	Filter   string               `bson:"filter,omitempty"`
	Settings string               `bson:"settings,omitempty"`
	Restart  *storedGap           `bson:"restart,omitempty"`
	Rewound  string               `bson:"rewoundBy,omitempty"`
	Stopped  bool                 `bson:"stopped"`
	Lanes    []storedLane         `bson:"lanes"`
	SavedAt  time.Time            `bson:"savedAt"`
}

type storedGap struct {
	From   exactTime `bson:"from"`
	To     exactTime `bson:"to"`
	Tables []string  `bson:"tables,omitempty"`
}

type storedLane struct {
	Lane       int       `bson:"lane"`
	Time       exactTime `bson:"time"`
	Laggard    string    `bson:"laggard"`
	Partitions int       `bson:"partitions"`
}

func storePosition(p documents.Position) storedPosition {
	stored := storedPosition{
		Job: p.Job, Format: recordFormat, Source: p.Source, Epoch: p.Epoch, Filter: p.Filter, Settings: p.Settings,
		Start: exactTime(p.Start), Time: exactTime(p.Time), Stopped: p.Stopped, SavedAt: cmp.Or(p.SavedAt, time.Now()),
		Rewound: p.RewoundBy,
		Gaps: convert(p.Gaps, func(g documents.Gap) storedGap {
			return storedGap{exactTime(g.From), exactTime(g.To), g.Tables}
		}),
		Lanes: convert(p.Lanes, func(l documents.LaneStatus) storedLane {
			return storedLane{l.Lane, exactTime(l.Time), l.Laggard, l.Partitions}
		}),
	}
	if !p.Restart.At.IsZero() {
		stored.Restart = &storedGap{From: exactTime(p.Restart.From), To: exactTime(p.Restart.At)}
	}
	return stored
}

func (p storedPosition) load() documents.Position {
	loaded := documents.Position{
		Job: p.Job, Source: p.Source, Epoch: p.Epoch, Filter: p.Filter, Settings: p.Settings,
		Start: time.Time(p.Start), Time: time.Time(p.Time), Stopped: p.Stopped, SavedAt: p.SavedAt,
		RewoundBy: p.Rewound,
		Gaps: convert(p.Gaps, func(g storedGap) documents.Gap {
			return documents.Gap{From: time.Time(g.From), To: time.Time(g.To), Tables: g.Tables}
		}),
		Lanes: convert(p.Lanes, func(l storedLane) documents.LaneStatus {
			return documents.LaneStatus{
				Lane: l.Lane, Time: time.Time(l.Time), Laggard: l.Laggard, Partitions: l.Partitions,
			}
		}),
	}
	if p.Restart != nil {
		loaded.Restart = documents.Restart{At: time.Time(p.Restart.To), From: time.Time(p.Restart.From)}
	}
	return loaded
}

// Load returns a job's position, and whether it has one.
func (s Store) Load(ctx context.Context, job string) (documents.Position, bool, error) {
	positions, err := s.positions(ctx, mongodb.ByID(job))
	if len(positions) == 0 {
		return documents.Position{}, false, err
	}
	return positions[0], true, nil
}

// Positions returns the position of every job, in order of name.
func (s Store) Positions(ctx context.Context) ([]documents.Position, error) {
	return s.positions(ctx, bson.D{})
}

func (s Store) positions(ctx context.Context, filter bson.D) ([]documents.Position, error) {
	stored, err := loadRecords[storedPosition](ctx, s, bsondoc.Positions, filter)
	if err != nil {
		return nil, fmt.Errorf("loading saved positions: %w", err)
	}
	return convert(stored, storedPosition.load), nil
}

// Begin creates the position, or replaces one of a lower epoch. It leaves
// any other alone and returns nil, so load the position again to see which holds.
func (s Store) Begin(ctx context.Context, p documents.Position) error {
	guard := append(mongodb.ByID(p.Job), mongodb.Field("epoch", mongodb.Field("$lt", p.Epoch))...)
	if _, err := replaceGuarded(ctx, s, bsondoc.Positions, guard, storePosition(p)); err != nil {
		return fmt.Errorf("saving the start of job %s: %w", p.Job, err)
	}
	return nil
}

// Advance moves the position forward, never back. It returns [documents.ErrFenced] if the stored epoch is another or
// the position is gone, and [documents.ErrRestored] if it is before p.Previous.
func (s Store) Advance(ctx context.Context, p documents.Position) error {
	stored := storePosition(p)
	guard := append(mongodb.ByID(p.Job), bson.E{Key: "epoch", Value: p.Epoch},
		bson.E{Key: "time", Value: mongodb.Field("$gte", exactTime(p.Previous))})
	change := bson.D{
		{Key: "$max", Value: mongodb.Field("time", stored.Time)},
		{Key: "$set", Value: bson.D{
			{Key: "lanes", Value: stored.Lanes}, {Key: "savedAt", Value: stored.SavedAt},
			{Key: "stopped", Value: p.Stopped},
		}},
	}
	matched := false
	err := s.db.Retry(ctx, func(ctx context.Context) error {
		result, err := s.db.Collection(bsondoc.Positions).UpdateOne(ctx, guard, change)
		matched = err == nil && result.MatchedCount > 0
		return err
	})
	if err != nil || matched {
		return err
	}
	saved, found, err := s.Load(ctx, p.Job)
	if found && saved.Epoch == p.Epoch {
		return documents.ErrRestored
	}
	return cmp.Or(err, documents.ErrFenced)
}

// DeletePosition removes a job's position, if it is still in that epoch.
func (s Store) DeletePosition(ctx context.Context, p documents.Position) error {
	return s.db.Retry(ctx, func(ctx context.Context) error {
		_, err := s.db.Collection(bsondoc.Positions).DeleteOne(ctx,
			append(mongodb.ByID(p.Job), mongodb.Field("epoch", p.Epoch)...))
		return err
	})
}
