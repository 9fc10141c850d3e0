// Package workload describes what a simulated Spanner holds, and generates it from a seed.
package workload

import "time"

// Values says what a workload's columns hold.
type Values int

// The kinds of values.
const (
	// Scalars are short values of the common types, in a fixed order.
	Scalars Values = iota
	// Large has a first column of 100 KB of text, and then scalars.
	Large
	// Nested are JSON documents and arrays.
	Nested
	// Drawn takes each column's type from the seed, and has NULLs.
	Drawn
)

// Mix is the percentage of records that update or delete random rows. The rest insert.
// An update writes two columns.
type Mix struct{ Updates, Deletes int }

// Spec is a workload.
type Spec struct {
	Seed              uint64
	Postgres, Mutable bool
	// WholeRows captures NEW_ROW. Otherwise an update is sparse, and has its old values.
	WholeRows  bool
	Partitions int
	// Hot puts nineteen records of twenty in one partition.
	Hot bool

	// Tables take the records in turn. Columns counts the key too.
	Tables, Columns int
	Values          Values
	// Items, if set, replaces the tables with Orders and OrderItems, and inserts that many items under each order.
	Items int
	// Masked also tallies the rows as [Where] and a hash of [FirstColumn] leave them.
	Masked bool

	Mix Mix
	// EachOnce updates no row again before all the others have had their turn.
	EachOnce                             bool
	RowsPerRecord, RecordsPerTransaction int
	// Preloaded rows are inserted before the first mark, and Changes follow it.
	Preloaded, Changes int
	// Span is the commit time that a backlog covers. By default it has 2,000 changes a second.
	Span time.Duration

	// Live spreads the changes over that much real time, once a reader has come. Otherwise they are a backlog.
	Live time.Duration
	// ChurnEvery is how often a live workload's partitions split or merge.
	ChurnEvery time.Duration
}

// Minimal returns the smallest workload of the same kind, on which a reader does nothing but start and stop.
func (s Spec) Minimal() Spec {
	return Spec{
		Postgres: s.Postgres, Mutable: s.Mutable, WholeRows: s.WholeRows, Partitions: 1,
		Tables: s.Tables, Columns: 3, Items: min(s.Items, 1), Masked: s.Masked,
		Mix: s.Mix, RowsPerRecord: 1, RecordsPerTransaction: 1, Preloaded: min(s.Preloaded, 1), Changes: 1,
	}
}
