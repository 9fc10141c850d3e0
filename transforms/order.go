package transforms

import (
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/stages"
)

func init() {
	beam.RegisterType(reflect.TypeFor[Transaction]())
	register.Function1x1(publicTransaction)
}

// Transaction is all the records of one transaction that reached [GroupTransactions].
type Transaction struct {
	ID              string
	CommitTimestamp time.Time
	// Records are in the order in which they took effect.
	Records []changestreams.DataChangeRecord
}

// OrderByKey returns a stream's changes, a PCollection<changestreams.Change>,
// with each row's in commit order and none repeated. The order holds for the
// steps that follow up to the next shuffle. Event times are commit times. Giving
// each lane's changes apart saves the shuffle that flattening them would cost.
//
// A change is held until every lane has passed it, about a heartbeat. What a stop
// or drain leaves held is dropped: it lies beyond the saved position, so the next
// run reads it again. The steps since the read must keep event times. It needs
// state and timers, which the direct runner lacks.
func OrderByKey(s beam.Scope, stream *Stream, changes ...beam.PCollection) beam.PCollection {
	return stages.OrderByKey(s.Scope(beamcompat.ScopePrefix+"OrderByKey"), stream.stream, changes)
}

// GroupTransactions turns a stream's PCollection<changestreams.DataChangeRecord>
// into a PCollection<Transaction>. Each is whole, whichever partitions and lanes
// its records came by, and holds no record twice. It waits as [OrderByKey] does,
// so a stop never releases part of a transaction.
func GroupTransactions(s beam.Scope, stream *Stream, records ...beam.PCollection) beam.PCollection {
	s = s.Scope(beamcompat.ScopePrefix + "GroupTransactions")
	return beam.ParDo(s, publicTransaction, stages.GroupTransactions(s, stream.stream, records, false))
}

// OrderTransactions is [GroupTransactions] with all transactions in commit
// order, at the price of passing them all through one worker.
func OrderTransactions(s beam.Scope, stream *Stream, records ...beam.PCollection) beam.PCollection {
	s = s.Scope(beamcompat.ScopePrefix + "OrderTransactions")
	return beam.ParDo(s, publicTransaction, stages.GroupTransactions(s, stream.stream, records, true))
}

func publicTransaction(transaction stages.Transaction) Transaction { return Transaction(transaction) }
