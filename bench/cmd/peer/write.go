package main

import (
	"context"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/mongodbio"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism" //nolint:depguard // a peer is not spanbeam
	"go.mongodb.org/mongo-driver/bson"

	"github.com/spanbeam/spanbeam/bench/internal/peer"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// readAhead lets the reader decode while a batch is being written.
const readAhead = 2000

func init() {
	beam.RegisterCoder(reflect.TypeFor[peer.LogDocument](), encodeLog, decodeLog)
	beam.RegisterCoder(reflect.TypeFor[rowDocument](), encodeRow, decodeRow)
	register.Function3x1(readLog)
	register.Function3x1(readRows)
	register.Function2x0(discard)
	register.Emitter1[peer.LogDocument]()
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
		ids = mongodbio.Write(s, task.MongoURI, task.MongoDB, stored.LogCollection, log)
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

func readLog(ctx context.Context, _ []byte, emit func(peer.LogDocument)) error {
	return emitEach(ctx, emit, func(r *peer.Record, i int) peer.LogDocument {
		return peer.LogDocumentOf(task.Stream, r, i)
	})
}

// rowDocument replaces whatever is stored for its row, newer or not.
type rowDocument struct {
	ID      string       `bson:"_id"`
	Columns peer.Columns `bson:",inline"`
}

func readRows(ctx context.Context, _ []byte, emit func(rowDocument)) error {
	return emitEach(ctx, emit, func(r *peer.Record, i int) rowDocument {
		id, row := peer.RowOf(r, i)
		return rowDocument{ID: id, Columns: row}
	})
}

func emitEach[D any](
	ctx context.Context, emit func(D), convert func(record *peer.Record, mod int) D,
) (err error) {
	documents := make(chan D, readAhead)
	go func() {
		defer close(documents)
		err = peer.EachRecord(ctx, task, func(_ string, record *peer.Record) {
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

func encodeLog(d peer.LogDocument) ([]byte, error) { return bson.Marshal(d) }
func encodeRow(d rowDocument) ([]byte, error)      { return bson.Marshal(d) }

func decodeLog(encoded []byte) (d peer.LogDocument, err error) {
	err = bson.Unmarshal(encoded, &d)
	return d, err
}

func decodeRow(encoded []byte) (d rowDocument, err error) {
	err = bson.Unmarshal(encoded, &d)
	return d, err
}
