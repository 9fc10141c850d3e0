package main

import (
	"encoding/json"
	"os"
	"time"

	"github.com/spanbeam/spanbeam/pipelines"
)

type statusJSON struct {
	Job                  string         `json:"job"`
	Source               string         `json:"source"`
	Position             time.Time      `json:"position"`
	SavedAt              time.Time      `json:"saved_at"`
	LagSeconds           float64        `json:"lag_seconds"`
	RetentionLeftSeconds *float64       `json:"retention_left_seconds"`
	DeadLetters          int64          `json:"dead_letters"`
	Lanes                []laneJSON     `json:"lanes"`
	Backfill             []backfillJSON `json:"backfill"`
	Gaps                 []gapJSON      `json:"gaps"`
}

type laneJSON struct {
	Lane       int       `json:"lane"`
	Position   time.Time `json:"position"`
	LagSeconds float64   `json:"lag_seconds"`
	Partitions int       `json:"partitions"`
	HeldBackBy string    `json:"held_back_by"`
}

type backfillJSON struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
	Done  bool   `json:"done"`
}

type gapJSON struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

func printStatusesAsJSON(statuses []pipelines.Status) error {
	for _, s := range statuses {
		out := statusJSON{
			Job: s.Job, Source: string(s.Source), Position: s.Time, SavedAt: s.SavedAt, LagSeconds: s.Lag().Seconds(),
			DeadLetters: s.DeadLetters,
			Lanes:       []laneJSON{}, Backfill: []backfillJSON{}, Gaps: []gapJSON{},
		}
		if s.SpannerErr == nil {
			out.RetentionLeftSeconds = new(s.RetentionLeft().Seconds())
		}
		for _, lane := range s.Lanes {
			out.Lanes = append(out.Lanes, laneJSON{
				lane.Lane, lane.Time, laneLag(s, lane).Seconds(), lane.Partitions, lane.Laggard,
			})
		}
		for _, table := range s.Backfills {
			out.Backfill = append(out.Backfill, backfillJSON(table))
		}
		for _, gap := range s.Gaps {
			out.Gaps = append(out.Gaps, gapJSON(gap))
		}
		if err := json.NewEncoder(os.Stdout).Encode(out); err != nil {
			return err
		}
	}
	return nil
}
