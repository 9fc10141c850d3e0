package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

const (
	// A read that trails by more than this, beyond a heartbeat, is catching up.
	liveWithin = 5 * time.Second
	// paceOver is the stretch over which rates are taken.
	paceOver = 5 * time.Second
	minBar   = 10
	maxBar   = 30
)

// statusLine is what the status line shows.
type statusLine struct {
	phase string
	// fraction is negative if there is no end to measure against.
	fraction float64
	// details are in order of importance: a narrow window loses the last ones.
	details []string
}

func (s statusLine) text(width int) string {
	// Some terminals wrap as soon as the last column is written.
	width--
	head, tail := s.phase, ""
	room := width - len(head)
	if s.fraction >= 0 {
		tail = fmt.Sprintf(" %d%%", int(100*s.fraction))
		room -= len(tail) + minBar + len(" []")
	}
	for _, detail := range s.details {
		if len(detail)+2 > room {
			break
		}
		tail, room = tail+"  "+detail, room-len(detail)-2
	}
	if size := min(minBar+room, maxBar); s.fraction >= 0 && size >= minBar {
		filled := int(s.fraction * float64(size))
		head += " [" + strings.Repeat("=", filled) + strings.Repeat(" ", size-filled) + "]"
	}
	line := head + tail
	return line[:min(len(line), max(width, 0))]
}

// sample is a job's progress at one instant.
type sample struct {
	at time.Time
	pipelines.Progress
}

func (s sample) stored() int64 { return s.Written + s.Repeated }

// tracker turns samples into status lines.
type tracker struct {
	recent []sample
	// lastLive is where the read was when it was last up to date, and so where a catch-up counts from.
	lastLive time.Time
}

func (t *tracker) update(latest sample) statusLine {
	if latest.Start.IsZero() {
		return statusLine{phase: "starting", fraction: -1}
	}
	t.recent = append(t.recent, latest)
	for len(t.recent) > 1 && latest.at.Sub(t.recent[1].at) >= paceOver {
		t.recent = t.recent[1:]
	}
	oldest := t.recent[0]
	elapsed := max(latest.at.Sub(oldest.at), redrawEvery).Seconds()
	read, lag := latest.ReadTo.Sub(oldest.ReadTo).Seconds()/elapsed, max(latest.at.Sub(latest.ReadTo), 0)
	behind := lag > liveWithin+latest.Heartbeat

	s := statusLine{phase: "live", fraction: -1}
	switch {
	case behind && elapsed >= paceOver.Seconds() && read == 0 && latest.stored() == oldest.stored():
		s.phase = "stalled"
	case latest.TablesLeft > 0:
		s.phase = "backfill"
		if latest.RowsToBackfill > 0 {
			pace := float64(latest.Backfilled-oldest.Backfilled) / elapsed
			s.measure(float64(latest.Backfilled), float64(latest.RowsToBackfill), pace)
		}
		s.details = append(s.details, terminal.Count(latest.TablesLeft, "table")+" to go")
	case !latest.End.IsZero():
		s.phase = "reading"
		s.measure(latest.ReadTo.Sub(latest.Start).Seconds(), latest.End.Sub(latest.Start).Seconds(), read)
	case behind:
		// The goal moves on by a second every second.
		from := cmp.Or(t.lastLive, latest.Start)
		s.phase = "catching up"
		s.measure(latest.ReadTo.Sub(from).Seconds(), latest.at.Sub(from).Seconds(), read-1)
	}
	if !behind {
		t.lastLive = latest.ReadTo
	}
	if latest.DeadLetters > 0 {
		s.details = append(s.details, terminal.Count(latest.DeadLetters, "dead letter"))
	}
	// A bounded read of the past is never meant to be up to date.
	if latest.End.IsZero() {
		s.details = append(s.details, "lag "+terminal.Brief(lag))
	}
	s.details = append(s.details, humanize.Comma(latest.stored())+" stored",
		humanize.Comma(int64(float64(latest.stored()-oldest.stored())/elapsed))+"/s")
	if latest.Partitions > 0 {
		s.details = append(s.details, terminal.Count(latest.Partitions, "partition"))
	}
	return s
}

func (s *statusLine) measure(done, whole, perSecond float64) {
	s.fraction = min(max(done/max(whole, 1e-9), 0), 1)
	if seconds := max(whole-done, 0) / perSecond; perSecond > 0 && seconds < (1000*24*time.Hour).Seconds() {
		s.details = append(s.details, terminal.Brief(time.Duration(seconds*float64(time.Second)))+" left")
	}
}
