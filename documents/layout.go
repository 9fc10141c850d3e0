package documents

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Mode says what a document stands for. "" means Log.
type Mode string

const (
	// Log keeps one immutable document for each change.
	Log Mode = "log"
	// Mirror keeps one document for each row.
	Mirror Mode = "mirror"
)

// Validate reports whether m is a mode.
func (m Mode) Validate() error {
	if m != "" && m != Log && m != Mirror {
		return fmt.Errorf("mode %q is not %s or %s", m, Log, Mirror)
	}
	return nil
}

const (
	// DefaultReplayHorizon is safely over a change stream's longest retention, 30 days.
	DefaultReplayHorizon = 35 * day
	// LiveSuffix ends the name of the view that shows a collection's live documents.
	LiveSuffix = "_live"
)

// Layout says where documents go, in what form, and for how long.
type Layout struct {
	Mode Mode
	// TTL must be set in log mode. Without one, a mirror keeps live rows for ever.
	TTL TTL
	// Collection is a name that may hold {table}, {stream} and {database}. The
	// default is "changes" in log mode and "{table}" in a mirror.
	Collection string
	// ExactTimestamps stores TIMESTAMP columns as text, since a BSON date ends at milliseconds.
	ExactTimestamps bool
	// ReplayHorizon is how long a mirror remembers a row that is gone, so that
	// a late change cannot bring it back. Zero means [DefaultReplayHorizon].
	ReplayHorizon time.Duration
	// Dates says how DATE columns are stored.
	Dates Dates `json:",omitempty"`
	// Tables has the settings of single tables, by name.
	Tables map[string]Table `json:",omitempty"`
}

// Dates is a way to store a DATE. "" means DatesAsText.
type Dates string

const (
	// DatesAsText stores text such as 2027-01-31.
	DatesAsText Dates = "text"
	// DatesAsDates stores a BSON date at midnight UTC. In an _id and in a log's keys a DATE is text all the same.
	DatesAsDates Dates = "date"
)

// Validate reports the first thing wrong with l.
func (l Layout) Validate() error {
	if err := cmp.Or(l.Mode.Validate(), l.TTL.Validate(), validateTemplate(l.Collection)); err != nil {
		return err
	}
	switch {
	case l.Mode != Mirror && l.TTL.Lifetime == 0:
		return errors.New("log mode needs a TTL: give a lifetime such as 24h or 7d, or never")
	case l.Mode == Mirror && l.TTL.Pattern == PatternCreatedAt:
		return errors.New("a mirror cannot use the created-at style, since its tombstones need their own lifetime: " +
			"use expire-at")
	case l.Mode != Mirror && l.ReplayHorizon != 0:
		return errors.New("only a mirror has a replay horizon: a log needs no tombstones")
	case l.ReplayHorizon < 0:
		return errors.New("the replay horizon cannot be negative")
	case l.Dates != "" && l.Dates != DatesAsText && l.Dates != DatesAsDates:
		return fmt.Errorf("dates %q are not %s or %s", l.Dates, DatesAsText, DatesAsDates)
	}
	return l.validateTables()
}

func validateTemplate(template string) error {
	if template == "" {
		return nil
	}
	name := Layout{Collection: template}.CollectionFor("d/s", "t")
	if strings.ContainsAny(name, "{}") {
		return fmt.Errorf("collection %q: only {table}, {stream} and {database} can be filled in", template)
	}
	return bsondoc.ValidateCollection(name)
}

// CollectionFor returns the collection of a table's documents. For an embedded table give [Layout.RootOf] it, spelled
// as in Spanner.
func (l Layout) CollectionFor(source changestreams.Source, table string) string {
	l.Collection = cmp.Or(l.Table(table).Collection, l.Collection)
	switch {
	case l.Collection == "" && l.Mode == Mirror:
		return table
	case l.Collection == "":
		return "changes"
	}
	database, stream, _ := strings.Cut(source.Short(), "/")
	name := strings.ReplaceAll(l.Collection, "{database}", database)
	name = strings.ReplaceAll(name, "{stream}", stream)
	return strings.ReplaceAll(name, "{table}", table)
}

// ColumnName returns the column that a field holds. They differ only where the column's name would mean something to
// MongoDB or to spanbeam.
func ColumnName(field string) string { return bsondoc.UnescapeName(field) }
