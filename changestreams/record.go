package changestreams

import (
	"strings"
	"time"
)

// Record is one row of a change stream query: a pointer to a
// [DataChangeRecord], [HeartbeatRecord], [ChildPartitionsRecord],
// [PartitionStartRecord], [PartitionEndRecord] or [PartitionEventRecord].
type Record interface {
	// Time is the record's place in its partition.
	Time() time.Time
}

// Source names a change stream in full: the database's path, a slash, and the
// stream's name as Spanner stores it.
type Source string

// NewSource returns the source for a stream of projects/P/instances/I/databases/D.
func NewSource(database, stream string) Source { return Source(database + "/" + stream) }

// Short returns "<database id>/<stream>".
func (s Source) Short() string {
	stream := max(strings.LastIndexByte(string(s), '/'), 0)
	return string(s[strings.LastIndexByte(string(s[:stream]), '/')+1:])
}

// ModType is the kind of a change.
type ModType string

// The kinds of change.
const (
	Insert ModType = "INSERT"
	Update ModType = "UPDATE"
	Delete ModType = "DELETE"
)

// CaptureType is a stream's value_capture_type: which values its records hold.
type CaptureType string

// The value capture types.
const (
	OldAndNewValues    CaptureType = "OLD_AND_NEW_VALUES"
	NewValues          CaptureType = "NEW_VALUES"
	NewRow             CaptureType = "NEW_ROW"
	NewRowAndOldValues CaptureType = "NEW_ROW_AND_OLD_VALUES"
)

// WholeRows reports whether an UPDATE holds every watched column, not only those written.
func (c CaptureType) WholeRows() bool { return c == NewRow || c == NewRowAndOldValues }

// ReportsAll reports whether a change of that kind holds every watched column: as new values, or for a DELETE as old.
func (c CaptureType) ReportsAll(modType ModType) bool {
	if modType == Delete {
		return c == OldAndNewValues || c == NewRowAndOldValues
	}
	return modType == Insert || c.WholeRows()
}

// DataChangeRecord holds the changes of one transaction, table and mod type in one partition.
type DataChangeRecord struct {
	Source         Source
	PartitionToken string

	CommitTimestamp                      time.Time
	RecordSequence                       string
	ServerTransactionID                  string
	IsLastRecordInTransactionInPartition bool
	TableName                            string
	ColumnTypes                          []ColumnType
	Mods                                 []Mod
	ModType                              ModType
	ValueCaptureType                     CaptureType
	NumberOfRecordsInTransaction         int64
	NumberOfPartitionsInTransaction      int64
	TransactionTag                       string
	IsSystemTransaction                  bool
}

// Mod is one changed row. Keys is the whole primary key; the others hold no key column.
type Mod struct {
	Keys      Row
	NewValues Row
	OldValues Row
}

// HeartbeatRecord says that an idle partition has nothing more up to Timestamp.
type HeartbeatRecord struct {
	Timestamp time.Time
}

// ChildPartitionsRecord closes a partition of an IMMUTABLE_KEY_RANGE stream and
// names its successors. The initial query lists the live partitions this way too.
type ChildPartitionsRecord struct {
	StartTimestamp  time.Time
	RecordSequence  string
	ChildPartitions []ChildPartition
}

// ChildPartition is a successor. More than one parent means a merge.
type ChildPartition struct {
	Token                 string
	ParentPartitionTokens []string
}

// PartitionStartRecord announces partitions of a MUTABLE_KEY_RANGE stream. The announcer lives on.
type PartitionStartRecord struct {
	StartTimestamp  time.Time
	RecordSequence  string
	PartitionTokens []string
}

// PartitionEndRecord is the last record of a partition of a MUTABLE_KEY_RANGE stream.
type PartitionEndRecord struct {
	EndTimestamp   time.Time
	RecordSequence string
	PartitionToken string
}

// PartitionEventRecord reports key ranges that moved between partitions of a MUTABLE_KEY_RANGE stream.
type PartitionEventRecord struct {
	CommitTimestamp time.Time
	RecordSequence  string
	PartitionToken  string
	MovedInFrom     []string
	MovedOutTo      []string
}

// Time returns the commit timestamp.
func (r *DataChangeRecord) Time() time.Time { return r.CommitTimestamp }

// Time returns the heartbeat's timestamp.
func (r *HeartbeatRecord) Time() time.Time { return r.Timestamp }

// Time returns when the children start.
func (r *ChildPartitionsRecord) Time() time.Time { return r.StartTimestamp }

// Time returns when the announced partitions start.
func (r *PartitionStartRecord) Time() time.Time { return r.StartTimestamp }

// Time returns when the partition ended.
func (r *PartitionEndRecord) Time() time.Time { return r.EndTimestamp }

// Time returns when the key ranges moved.
func (r *PartitionEventRecord) Time() time.Time { return r.CommitTimestamp }
