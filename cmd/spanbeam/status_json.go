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
	Overtaken            bool           `json:"overtaken"`
	Problem              string         `json:"problem,omitempty"`
	Stopped              bool           `json:"stopped"`
	Tables               []tableJSON    `json:"tables"`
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

type tableJSON struct {
	Table      string    `json:"table"`
	Collection string    `json:"collection"`
	State      string    `json:"state"`
	Pending    []string  `json:"pending,omitempty"`
	Copied     bool      `json:"-"`
	CopyDone   bool      `json:"-"`
	Rows       int64     `json:"-"`
	ComparedAt time.Time `json:"compared_at,omitzero"`
	Mended     int64     `json:"mended"`
	Wrong      int64     `json:"wrong"`
	NotAudited string    `json:"not_audited,omitempty"`
}

type backfillJSON struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
	Done  bool   `json:"done"`
}

type gapJSON struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Tables []string  `json:"tables,omitempty"`
}

func printStatusesAsJSON(statuses []pipelines.Status) error {
	for _, s := range statuses {
		out := statusJSON{
			Job: s.Job, Source: string(s.Source), Position: s.Time, SavedAt: s.SavedAt, LagSeconds: s.Lag().Seconds(),
			DeadLetters: s.DeadLetters, Overtaken: s.Overtaken, Stopped: s.Stopped, Tables: []tableJSON{},
			Lanes: []laneJSON{}, Backfill: []backfillJSON{}, Gaps: []gapJSON{},
		}
		if s.SpannerErr == nil {
			out.RetentionLeftSeconds = new(s.RetentionLeft().Seconds())
		}
		if s.Problem != nil {
			out.Problem = oneLine(s.Problem)
		}
		for _, table := range s.Tables {
			out.Tables = append(out.Tables, tableJSON(table))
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
