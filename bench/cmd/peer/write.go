package main

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/mongodbio"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism" //nolint:depguard // a peer is not spanbeam
	"github.com/cloudspannerecosystem/spanner-change-streams-tail/changestreams"
	"go.mongodb.org/mongo-driver/bson"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// readAhead lets the reader decode while a batch is being written.
const readAhead = 2000

func init() {
	beam.RegisterCoder(reflect.TypeFor[logDocument](), encodeLog, decodeLog)
	beam.RegisterCoder(reflect.TypeFor[rowDocument](), encodeRow, decodeRow)
	register.Function3x1(readLog)
	register.Function3x1(readRows)
	register.Function2x0(discard)
	register.Emitter1[logDocument]()
	register.Emitter1[rowDocument]()
	register.Function2x0(ignore)
	register.Emitter2[string, string]()
	register.Iter1[string]()
}

// task reaches the pipeline's steps directly, since Prism's worker is in this process.
var task protocol.Task

// write is the end-to-end baseline: the peer's reader, fused with Beam's mongodbio.Write at its defaults.
func write(ctx context.Context, given protocol.Task) (protocol.Result, error) {
	task = given
	p, s := beam.NewPipelineWithRoot()
	var ids beam.PCollection
	if task.Job == protocol.Log {
		log := beam.ParDo(s, readLog, beam.Impulse(s))
		ids = mongodbio.Write(s, task.MongoURI, task.MongoDB, protocol.LogCollection, log)
	} else {
		ids = mongodbio.Write(s, task.MongoURI, task.MongoDB, workload.Table, beam.ParDo(s, readRows, beam.Impulse(s)))
	}
	// Prism spins on a stage whose output nobody takes, which would cost the baseline a core.
	beam.ParDo0(s, ignore, beam.GroupByKey(s, beam.ParDo(s, discard, ids)))
	_, err := prism.Execute(ctx, p)
	return protocol.Result{}, err
}

func discard(string, func(string, string)) {}
func ignore(string, func(*string) bool)    {}

// logDocument has the fields of spanbeam's, with the values left as Spanner spelled them.
type logDocument struct {
	ID                   string    `bson:"_id"`
	Source               string    `bson:"source"`
	Table                string    `bson:"table"`
	ModType              string    `bson:"modType"`
	CommitTime           time.Time `bson:"commitTime"`
	CommitNanos          int64     `bson:"commitNanos"`
	TransactionID        string    `bson:"transactionId"`
	RecordSequence       string    `bson:"recordSequence"`
	ModIndex             int64     `bson:"modIndex"`
	CaptureType          string    `bson:"captureType"`
	RecordsInTransaction int64     `bson:"recordsInTransaction"`
	Keys                 columns   `bson:"keys"`
	New                  columns   `bson:"new"`
	Old                  columns   `bson:"old"`
	TransactionTag       string    `bson:"transactionTag"`
	SystemTransaction    bool      `bson:"systemTransaction"`
	ExpireAt             time.Time `bson:"expireAt"`
}

func readLog(ctx context.Context, _ []byte, emit func(logDocument)) error {
	return emitEach(ctx, emit, func(r *changestreams.DataChangeRecord, i int) logDocument {
		commit, mod := r.CommitTimestamp, r.Mods[i]
		return logDocument{
			// No two of a workload's transactions share a time.
			ID:     fmt.Sprintf("%x-%s-%d", commit.UnixNano(), r.RecordSequence, i),
			Source: task.Stream, Table: r.TableName, ModType: r.ModType,
			CommitTime: commit, CommitNanos: commit.UnixNano(),
			TransactionID: r.ServerTransactionID, RecordSequence: r.RecordSequence, ModIndex: int64(i),
			CaptureType: r.ValueCaptureType, RecordsInTransaction: r.NumberOfRecordsInTransaction,
			Keys: columnsOf(mod.Keys), New: columnsOf(mod.NewValues), Old: columnsOf(mod.OldValues),
			TransactionTag: r.TransactionTag, SystemTransaction: r.IsSystemTransaction,
			ExpireAt: commit.Add(protocol.Lifetime),
		}
	})
}

// rowDocument replaces whatever is stored for its row, newer or not.
type rowDocument struct {
	ID      string  `bson:"_id"`
	Columns columns `bson:",inline"`
}

func readRows(ctx context.Context, _ []byte, emit func(rowDocument)) error {
	return emitEach(ctx, emit, func(r *changestreams.DataChangeRecord, i int) rowDocument {
		row := columnsOf(r.Mods[i].NewValues)
		maps.Copy(row, columnsOf(r.Mods[i].Keys))
		id, _ := row[workload.Key].(string)
		return rowDocument{ID: id, Columns: row}
	})
}

func emitEach[D any](
	ctx context.Context, emit func(D), convert func(record *changestreams.DataChangeRecord, mod int) D,
) (err error) {
	documents := make(chan D, readAhead)
	go func() {
		defer close(documents)
		err = eachRecord(ctx, task, func(record *changestreams.DataChangeRecord) {
			for i := range record.Mods {
				documents <- convert(record, i)
			}
		})
	}()
	for document := range documents {
		emit(document)
	}
	return err
}

// Beam's own coder refuses untyped values. It finds these by name, so they cannot be generic.

func encodeLog(d logDocument) ([]byte, error) { return bson.Marshal(d) }
func encodeRow(d rowDocument) ([]byte, error) { return bson.Marshal(d) }

func decodeLog(encoded []byte) (d logDocument, err error) {
	err = bson.Unmarshal(encoded, &d)
	return d, err
}

func decodeRow(encoded []byte) (d rowDocument, err error) {
	err = bson.Unmarshal(encoded, &d)
	return d, err
}
