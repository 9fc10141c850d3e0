package stages

import (
	"cmp"
	"hash/fnv"
	"io"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
)

func init() {
	beam.RegisterType(reflect.TypeFor[Transaction]())
	beamcompat.RegisterHot(register.Function2x1,
		func(fn *encodeChangeFn) func(changestreams.Change, func(encodedElement)) error {
			return fn.ProcessElement
		})
	beamcompat.RegisterHot(register.Function2x1,
		func(fn *encodeRecordFn) func(changestreams.DataChangeRecord, func(encodedElement)) error {
			return fn.ProcessElement
		})
	beamcompat.RegisterHot(register.Function2x1,
		func(fn *orderedChangesFn) func(commitGroup, func(changestreams.Change)) error {
			return fn.ProcessElement
		})
	beamcompat.RegisterHot(register.Function2x1,
		func(fn *transactionsFn) func(commitGroup, func(Transaction)) error {
			return fn.ProcessElement
		})
	register.Emitter1[Transaction]()
}

// Transaction is the records of one transaction, in the order in which they took effect.
type Transaction struct {
	ID              string
	CommitTimestamp time.Time
	Records         []changestreams.DataChangeRecord
}

// OrderByKey returns a PCollection<changestreams.Change> with each row's in commit order.
func OrderByKey(s beam.Scope, stream *Stream, changes []beam.PCollection) beam.PCollection {
	shards := stream.job.Read.Lanes
	return beam.ParDo(s, &orderedChangesFn{},
		inCommitOrder(s, stream, &encodeChangeFn{Shards: shards}, changes, shards))
}

// GroupTransactions returns a PCollection<Transaction>, which is in commit order if inOneShard.
func GroupTransactions(s beam.Scope, stream *Stream, records []beam.PCollection, inOneShard bool) beam.PCollection {
	shards := stream.job.Read.Lanes
	if inOneShard {
		shards = 1
	}
	return beam.ParDo(s, &transactionsFn{}, inCommitOrder(s, stream, &encodeRecordFn{Shards: shards}, records, shards))
}

type encodeChangeFn struct {
	Shards int
	codec  elementCodec[changestreams.Change]
}

func (fn *encodeChangeFn) ProcessElement(change changestreams.Change, emit func(encodedElement)) error {
	hash := fnv.New32a()
	_, _ = io.WriteString(hash, change.Table)
	for _, key := range change.RowKey {
		_, _ = io.WriteString(hash, key.Value.Text)
	}
	return fn.codec.emit(change, change.CommitTimestamp, int(hash.Sum32()>>1)%fn.Shards, emit)
}

type encodeRecordFn struct {
	Shards int
	codec  elementCodec[changestreams.DataChangeRecord]
}

func (fn *encodeRecordFn) ProcessElement(record changestreams.DataChangeRecord, emit func(encodedElement)) error {
	hash := fnv.New32a()
	_, _ = io.WriteString(hash, record.ServerTransactionID)
	return fn.codec.emit(record, record.CommitTimestamp, int(hash.Sum32()>>1)%fn.Shards, emit)
}

type orderedChangesFn struct {
	codec elementCodec[changestreams.Change]
}

func (fn *orderedChangesFn) ProcessElement(group commitGroup, emit func(changestreams.Change)) error {
	changes, err := fn.codec.decode(group)
	slices.SortStableFunc(changes, func(a, b changestreams.Change) int {
		return cmp.Or(a.Compare(b), cmp.Compare(a.ID.HashHigh, b.ID.HashHigh))
	})
	for _, change := range slices.CompactFunc(changes, func(a, b changestreams.Change) bool { return a.ID == b.ID }) {
		emit(change)
	}
	return err
}

type transactionsFn struct {
	codec elementCodec[changestreams.DataChangeRecord]
}

func (fn *transactionsFn) ProcessElement(group commitGroup, emit func(Transaction)) error {
	records, err := fn.codec.decode(group)
	// A mutable stream promises unique sequences only within a partition.
	order := func(a, b changestreams.DataChangeRecord) int {
		return cmp.Or(
			cmp.Compare(a.ServerTransactionID, b.ServerTransactionID),
			changestreams.CompareSequences(a.RecordSequence, b.RecordSequence),
			cmp.Compare(a.PartitionToken, b.PartitionToken),
		)
	}
	slices.SortFunc(records, order)
	records = slices.CompactFunc(records, func(a, b changestreams.DataChangeRecord) bool { return order(a, b) == 0 })
	for len(records) > 0 {
		first := &records[0]
		count := 1
		for count < len(records) && records[count].ServerTransactionID == first.ServerTransactionID {
			count++
		}
		emit(Transaction{
			ID: first.ServerTransactionID, CommitTimestamp: first.CommitTimestamp, Records: records[:count:count],
		})
		records = records[count:]
	}
	return err
}
