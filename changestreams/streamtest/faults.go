package streamtest

import (
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Faults are failures and unusual answers that occur at random, following Config.Seed. To aim one
// at a certain query, use [Server.Intercept].
type Faults struct {
	// EmptyMessages sends the metadata alone, and messages with no rows.
	EmptyMessages bool
	// Chunks cuts values over several messages, at any legal point.
	Chunks bool
	// LastFlag ends some queries with a message marked last.
	LastFlag     bool
	ResumeTokens ResumeTokens
	// Breaks fails a third of the queries with a transient status, at any record.
	Breaks bool
	// Delays makes some queries start late, and some pause.
	Delays bool
	// Restarts drops every connection now and then, two seconds apart at least.
	Restarts bool

	// InvalidArgument refuses a start outside a partition's life with that code, not OUT_OF_RANGE.
	InvalidArgument bool
	// StrictStart refuses any start in the future. Otherwise one within ten minutes waits.
	StrictStart bool
	// StrictEnd counts a mutable query's 30 minutes from its start, however old that is.
	StrictEnd bool

	// Ties gives consecutive commits one timestamp if they touch different rows.
	Ties bool
	// ReorderedTies replays tied transactions of an immutable stream in another order.
	ReorderedTies bool
	// SequenceGaps skips record sequence numbers.
	SequenceGaps bool
	// QuietEnds ends some empty queries with no heartbeat.
	QuietEnds bool
	// HeartbeatAtEnd sends a heartbeat at the very end of an immutable partition.
	HeartbeatAtEnd bool

	// ScatteredChildren announces each partition in a record of its own.
	ScatteredChildren bool
	// NullParents gives each initial partition one parent, which is NULL.
	NullParents bool
	// LateInitialStart has the initial query name a later start than was asked for.
	LateInitialStart bool
	// WithheldChildren ends some queries OK without their closing records, at most once a partition.
	WithheldChildren bool
	// RepeatedAnnouncements announces each new mutable partition twice.
	RepeatedAnnouncements bool

	// Nulls sends what is empty as NULL, as an all-NULL element, or not at all.
	Nulls bool
	// UnknownFields adds fields to records, and reverses the order of STRUCT fields.
	UnknownFields bool
	// UnknownRecords sends rows of a kind that does not exist yet.
	UnknownRecords bool
	// LooseSpelling sends INT64 as a bare number and BOOL and FLOAT64 keys as strings, in immutable streams.
	LooseSpelling bool
	// TimeOffsets writes PostgreSQL's record timestamps at -08:00.
	TimeOffsets bool

	// The rest are not in [AllFaults].

	// EarlyEnds ends some queries OK at any record. A bounded read cannot always tell.
	EarlyEnds bool
	// Silences leaves some queries open and silent for good.
	Silences bool
	// StrictHeartbeat refuses a heartbeat under a second, as Spanner's documentation does.
	StrictHeartbeat bool
	// HiddenKeys empties index_columns, as for a role with no privilege on the tables.
	HiddenKeys bool
	// LaggingReplica answers a read that has a minimum timestamp as of that very time.
	LaggingReplica bool
	// ClockSkew puts the server's clock ahead, or behind if negative.
	ClockSkew time.Duration
}

// ResumeTokens says which messages carry a resume token. Google's Go client
// hands over no row until it sees a new one.
type ResumeTokens int

// The choices of resume tokens.
const (
	FreshTokens ResumeTokens = iota
	SparseTokens
	// ConstantTokens are what Google's emulator sends. They cannot be resumed from.
	ConstantTokens
	NoTokens
)

// AllFaults returns every fault that a correct reader survives with no loss and no long wait.
func AllFaults() Faults {
	return Faults{
		EmptyMessages: true, Chunks: true, LastFlag: true, ResumeTokens: SparseTokens,
		Breaks: true, Delays: true, Restarts: true,
		InvalidArgument: true, StrictStart: true, StrictEnd: true,
		Ties: true, ReorderedTies: true, SequenceGaps: true, QuietEnds: true, HeartbeatAtEnd: true,
		ScatteredChildren: true, NullParents: true, LateInitialStart: true,
		WithheldChildren: true, RepeatedAnnouncements: true,
		Nulls: true, UnknownFields: true, UnknownRecords: true, LooseSpelling: true, TimeOffsets: true,
	}
}

// Fault is what goes wrong with one query. The zero Fault is nothing.
type Fault struct {
	// Delay comes before anything else.
	Delay time.Duration
	// Refuse fails the query before any message. Make it with status.Error.
	Refuse error

	// After is how many records, of any kind, are sent before Break, EndEarly or Silent takes effect.
	After int
	// Break fails the query.
	Break error
	// EndEarly ends the query OK.
	EndEarly bool
	// Silent sends nothing more, and leaves the query open.
	Silent bool

	// WithholdChildren ends the query OK where the records that close its
	// partition are due. An initial query returns nothing.
	WithholdChildren bool
	NoHeartbeats     bool
}

func (f *Fault) interrupts() bool { return f.Break != nil || f.EndEarly || f.Silent }

const (
	longestDelay   = 100 * time.Millisecond
	restartSpacing = 2 * time.Second
)

var transientCodes = []codes.Code{
	codes.Unavailable, codes.Aborted, codes.DeadlineExceeded, codes.Internal, codes.ResourceExhausted,
}

// draw picks the fault of a query that the test did not intercept.
func (f *Faults) draw(random randomSource) Fault {
	fault := Fault{After: random.IntN(1 << random.IntN(10))}
	if f.Delays && random.oneIn(4) {
		fault.Delay = random.duration(longestDelay)
	}
	switch {
	case f.Breaks && random.oneIn(3):
		fault.Break = status.Error(pick(random, transientCodes...), "simulated transient failure")
	case f.EarlyEnds && random.oneIn(3):
		fault.EndEarly = true
	case f.Silences && random.oneIn(5):
		fault.Silent = true
	}
	return fault
}

type randomSource struct{ *rand.Rand }

func newRandomSource(seed, stream uint64) randomSource {
	return randomSource{rand.New(rand.NewPCG(seed, stream))}
}

func (d randomSource) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d randomSource) duration(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(limit)))
}
