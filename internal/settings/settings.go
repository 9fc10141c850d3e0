// Package settings holds a job's settings as its workers get them. Options and job files are turned into these, and
// nothing turns them back.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/partitions"
)

// Defaults and limits.
const (
	DefaultWindow    = 2 * time.Minute
	DefaultHeartbeat = time.Second
	DefaultAuditRate = 200
	MaxLanes         = 256

	minHeartbeat  = 100 * time.Millisecond
	maxHeartbeat  = 5 * time.Minute
	maxStaleness  = time.Minute
	maxNameLength = 200
)

// Job is a whole job, from Spanner to MongoDB. A transform that does only a part of that leaves the rest unset.
type Job struct {
	Read       Read
	Target     Target
	Sink       Sink
	Shape      documents.Shape
	NoBackfill bool
	// Snapshot has a log store the rows that its tables have when it first follows them.
	Snapshot bool
	// MaskKey is a reference to the key of the hash mask. MaskKeyID tells one key from another: see [Job.Ready].
	MaskKey, MaskKeyID string
	// OneOff means that no position is saved, and so nothing is backfilled.
	OneOff bool
	// HasSteps says that the user's own steps stand between the shape and the sink.
	HasSteps bool
	// AuditRate is how many rows a second a mirror compares with Spanner. Zero is none.
	AuditRate float64
	// RewriteLog lets a log's stored documents lose the columns that are now left out.
	RewriteLog bool
	// Interactive says that someone is waiting for an answer, so that an outage of Spanner is not waited out.
	Interactive bool

	Process Process
}

// Read is how a stream is read.
type Read struct {
	Source            dao.Config
	Start, End        time.Time
	Lanes             int
	Window, Heartbeat time.Duration
	Rewind, AcceptGap bool
	// Staleness is how old a backfill's rows may be, and DataBoost has Data Boost read its large tables.
	Staleness time.Duration
	DataBoost bool
	// Launch tells this launch from any other. A runner may start one launch again after a failure.
	Launch string
	// LaunchedAt is Spanner's clock at the launch, if the launcher asked. It is the "now" of a first start.
	LaunchedAt time.Time
}

// Sink is how changes are stored. Dead letters hold it as JSON, so its fields' names there must stay.
type Sink struct {
	// Job is the job's name.
	Job    string           `json:"Job"`
	Layout documents.Layout `json:"Layout"`
	// OwnCollection is set if the elements are a user's own documents, and is where they go.
	OwnCollection string `json:"OwnCollection,omitempty"`
	// ChangeTTL applies a changed TTL to stored documents too, even if that shortens their lives.
	ChangeTTL bool `json:"ChangeTTL"`
	// KeyIndex creates the index that finds one row's log documents.
	KeyIndex bool `json:"KeyIndex"`
	// MaxRate caps the changes a second in one process. Zero is no cap.
	MaxRate float64 `json:"MaxRate"`
	// Keeps says that the writer is a job with a saved position, which owns its collections and keeps them true.
	Keeps bool `json:"Keeps,omitempty"`
}

// Name returns the name under which the job keeps its position and its dead letters.
func (j Job) Name() string { return j.Sink.Job }

// IsMirror reports whether documents stand for rows.
func (j Job) IsMirror() bool { return j.Sink.Layout.Mode == documents.Mirror }

// Backfills reports whether the job reads tables as well as the stream.
func (j Job) Backfills() bool { return j.MayCopy() && !j.NoBackfill }

// MayCopy reports whether a plan may have the job copy a table. Without a backfill a copy only updates stored rows.
func (j Job) MayCopy() bool { return (j.IsMirror() || j.Snapshot) && !j.OneOff }

// Validate reports the first setting that cannot be right. It makes no request.
func (r Read) Validate() error {
	switch {
	case r.Lanes < 1 || r.Lanes > MaxLanes:
		return fmt.Errorf("there can be 1 to %d lanes, not %d", MaxLanes, r.Lanes)
	case r.Window < partitions.MinWindow || r.Window > partitions.MaxWindow:
		return fmt.Errorf("the window must be between %v and %v, not %v",
			partitions.MinWindow, partitions.MaxWindow, r.Window)
	case r.Heartbeat < minHeartbeat || r.Heartbeat > maxHeartbeat:
		return fmt.Errorf("the heartbeat must be between %v and %v, not %v", minHeartbeat, maxHeartbeat, r.Heartbeat)
	case r.Staleness < 0 || r.Staleness > maxStaleness:
		return fmt.Errorf("a backfill's staleness must be between 0s and %v, not %v", maxStaleness, r.Staleness)
	case !r.End.IsZero() && r.End.Before(r.Start):
		return fmt.Errorf("the end, %s, is before the start, %s",
			terminal.FormatTime(r.End), terminal.FormatTime(r.Start))
	case r.Rewind && r.Start.IsZero():
		return errors.New("a rewind needs the start to go back to")
	}
	return r.Source.Validate()
}

// Validate reports the first setting that cannot be right.
func (s Sink) Validate() error {
	switch {
	case s.MaxRate < 0 || math.IsNaN(s.MaxRate) || math.IsInf(s.MaxRate, 0):
		return errors.New("the write rate must be a positive number, or 0 for no cap")
	case s.KeyIndex && (s.Layout.Mode == documents.Mirror || s.OwnCollection != ""):
		return errors.New("only a log has a key index: elsewhere a row is found by its _id")
	}
	return cmp.Or(ValidateName(s.Job), s.Layout.Validate())
}

// ValidateName reports whether a job can have that name.
func ValidateName(name string) error {
	if len(name) > maxNameLength || strings.ContainsRune(name, 0) {
		return fmt.Errorf("a job's name is text of at most %d bytes", maxNameLength)
	}
	return nil
}

// Validate reports the first setting that cannot be right. It makes no request.
func (j Job) Validate() error {
	switch {
	case j.OneOff && (j.Read.Rewind || j.Read.AcceptGap):
		return errors.New("a one-off has no saved position to rewind or to move past a gap: " +
			"leave out the end, or name the job")
	case j.NoBackfill && !j.IsMirror():
		return errors.New("only a mirror has a backfill to leave out")
	case j.AuditRate < 0 || math.IsNaN(j.AuditRate) || math.IsInf(j.AuditRate, 0):
		return errors.New("the audit's rate must be a positive number, or 0 for no audit")
	case j.AuditRate != DefaultAuditRate && j.AuditRate != 0 && (!j.IsMirror() || j.OneOff):
		return errors.New("only a mirror with a saved position is audited")
	case j.RewriteLog && (j.IsMirror() || j.OneOff):
		return errors.New("only a log with a saved position is rewritten on request: a mirror always is")
	case (j.Read.Staleness != 0 || j.Read.DataBoost) && !j.MayCopy():
		return errors.New("stale reads and Data Boost are for a backfill or a snapshot, and the job has neither")
	case j.Snapshot && (j.IsMirror() || j.OneOff):
		return errors.New("only a log with a saved position starts with a snapshot: a mirror has its backfill")
	}
	return cmp.Or(j.Read.Validate(), j.Target.Validate(), j.Sink.Validate(), j.Shape.Validate(), j.validateTables())
}
