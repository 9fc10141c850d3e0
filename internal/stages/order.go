package stages

import (
	"cmp"
	"hash/fnv"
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
	beamcompat.RegisterHot(register.Function2x0,
		func(fn *packChangesFn) func(changestreams.Change, func(beam.EventTime, int, encodedBatch)) {
			return fn.ProcessElement
		})
	beamcompat.RegisterHot(register.Function2x0,
		func(fn *packRecordsFn) func(changestreams.DataChangeRecord, func(beam.EventTime, int, encodedBatch)) {
			return fn.ProcessElement
		})
	beamcompat.Register[bufferFn[changestreams.Change, asChanges]]()
	beamcompat.Register[bufferFn[Transaction, asTransactions]]()
	register.Emitter2[beam.EventTime, changestreams.Change]()
	register.Emitter2[beam.EventTime, Transaction]()
}

// Transaction is the records of one transaction, in the order in which they took effect.
type Transaction struct {
	ID              string
	CommitTimestamp time.Time
	Records         []changestreams.DataChangeRecord
}

// OrderByKey returns a PCollection<changestreams.Change> with each row's in commit order.
func OrderByKey(s beam.Scope, stream *Stream, changes []beam.PCollection) beam.PCollection {
	pack := &packChangesFn{newPacker(stream.job.Read.Lanes)}
	return inCommitOrder[changestreams.Change, asChanges](s,
		shuffleBatches(s, stream, pack, changes, pack.Shards), pack.Queue)
}

// GroupTransactions returns a PCollection<Transaction>, which is in commit order if inOneShard.
func GroupTransactions(s beam.Scope, stream *Stream, records []beam.PCollection, inOneShard bool) beam.PCollection {
	shards := stream.job.Read.Lanes
	if inOneShard {
		shards = 1
	}
	pack := &packRecordsFn{newPacker(shards)}
	return inCommitOrder[Transaction, asTransactions](s, shuffleBatches(s, stream, pack, records, shards), pack.Queue)
}

type packChangesFn struct{ packer }

func (fn *packChangesFn) ProcessElement(change changestreams.Change, emit func(beam.EventTime, int, encodedBatch)) {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(change.Table))
	for _, key := range change.RowKey {
		_, _ = hash.Write([]byte(key.Value.Text))
	}
	batch := fn.batchFor(hash.Sum32())
	batch.add(change.CommitTimestamp, batch.writer.Change(&change), emit)
}

type packRecordsFn struct{ packer }

func (fn *packRecordsFn) ProcessElement(
	record changestreams.DataChangeRecord, emit func(beam.EventTime, int, encodedBatch),
) {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(record.ServerTransactionID))
	batch := fn.batchFor(hash.Sum32())
	batch.add(record.CommitTimestamp, batch.writer.Record(&record), emit)
}

type asChanges struct{}

func (asChanges) release(at beam.EventTime, items []heldItem, emit func(beam.EventTime, changestreams.Change)) error {
	// Most timestamps have few enough to stay on the stack.
	changes := slices.Grow(make([]changestreams.Change, 0, 4), len(items))[:len(items)]
	for i, item := range items {
		if _, err := item.reader.Change(item.offset, &changes[i]); err != nil {
			return err
		}
	}
	slices.SortStableFunc(changes, func(a, b changestreams.Change) int {
		return cmp.Or(a.Compare(b), cmp.Compare(a.ID.HashHigh, b.ID.HashHigh))
	})
	for i := range changes {
		if i == 0 || changes[i].ID != changes[i-1].ID {
			emit(at, changes[i])
		}
	}
	return nil
}

type asTransactions struct{}

func (asTransactions) release(at beam.EventTime, items []heldItem, emit func(beam.EventTime, Transaction)) error {
	records := make([]changestreams.DataChangeRecord, len(items))
	for i, item := range items {
		if _, err := item.reader.Record(item.offset, &records[i]); err != nil {
			return err
		}
	}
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
		emit(at, Transaction{
			ID: first.ServerTransactionID, CommitTimestamp: first.CommitTimestamp, Records: records[:count:count],
		})
		records = records[count:]
	}
	return nil
}
