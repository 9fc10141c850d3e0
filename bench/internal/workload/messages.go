package workload

import (
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
)

// Slices is how many marks follow a backlog's first.
const Slices = 20

// Mark is a time between commits, with what a reader must have by then.
type Mark struct {
	Time time.Time
	// Changes are those since the first mark. Rows are all that the tables hold.
	Changes, Rows tally.Tally
	// Masked is set if [Spec.Masked] is.
	Masked tally.Tally
}

// Manifest says where a workload is served, and what it holds.
type Manifest struct {
	Addr, Database, Stream string
	Tokens, Tables         []string
	// Origin comes before the preloaded rows.
	Origin time.Time
	// Marks cut a backlog into equal slices.
	Marks []Mark
}

// Event is a line from a source: one when it is ready, and one in answer to each request. A live
// workload also has one when its load begins, one when that ends, and one after a closing change.
type Event struct {
	Manifest Manifest
	Mark     Mark
	// Listings counts the initial queries whose start lay within the load.
	Listings int64
	// RowsRead counts the rows that reads of tables have returned so far. Only an answer has it.
	RowsRead int
}

// Request is a line to a source. The zero Request only asks for an answer.
type Request struct {
	Action Action
	// Rate is for SetCap: the bytes that each call may send a second, or 0 for any number.
	Rate int
}

// Action is what a request asks for.
type Action string

// The actions. Those that hold are methods of [Feed].
const (
	SetCap        Action = "set cap"
	HoldPreloaded Action = "hold preloaded"
	HoldChanges   Action = "hold changes"
	Release       Action = "release"
)
