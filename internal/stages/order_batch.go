package stages

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/klauspost/compress/s2"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
)

func init() {
	beamcompat.RegisterHot(register.Function2x0,
		func(fn *packFn) func(encodedElement, func(beam.EventTime, int, encodedBatch)) {
			return fn.ProcessElement
		})
	register.Emitter1[encodedElement]()
	register.Emitter3[beam.EventTime, int, encodedBatch]()
}

const (
	batchBytes   = 256 << 10
	batchVersion = 1
)

// encodedElement is an encoded record or change that waits for its turn.
type encodedElement struct {
	Shard       int
	CommitNanos int64
	Encoded     []byte
}

// commitGroup is the items of one shard and commit timestamp.
type commitGroup struct{ Encoded [][]byte }

// encodedBatch is what crosses the shuffle: many items, since runners charge by the element, or else a progress report.
type encodedBatch struct {
	// Items is a version, and then compressed, since runners copy it many times over:
	// for each element a commit time, a length and that many bytes.
	Items []byte
	// Nanos is the earliest of their commit times or, with no items, the progress.
	Nanos int64
}

func (p encodedBatch) items() (items []encodedElement, err error) {
	if p.Items[0] != batchVersion {
		return nil, fmt.Errorf("held changes have format %d, which needs a newer spanbeam", p.Items[0])
	}
	rest, err := s2.Decode(nil, p.Items[1:])
	for err == nil && len(rest) > 0 {
		const header = 12
		if len(rest) < header || len(rest)-header < int(binary.BigEndian.Uint32(rest[8:])) {
			return nil, errors.New("held changes are damaged")
		}
		end := header + int(binary.BigEndian.Uint32(rest[8:]))
		items = append(items, encodedElement{
			CommitNanos: int64(binary.BigEndian.Uint64(rest)), Encoded: rest[header:end],
		})
		rest = rest[end:]
	}
	return items, err
}

// openBatch is one that is being filled.
type openBatch struct {
	items    []byte
	earliest int64
}

func (o *openBatch) add(commitNanos int64, encoded []byte) {
	if len(o.items) == 0 || commitNanos < o.earliest {
		o.earliest = commitNanos
	}
	o.items = binary.BigEndian.AppendUint64(o.items, uint64(commitNanos))
	o.items = append(binary.BigEndian.AppendUint32(o.items, uint32(len(encoded))), encoded...)
}

// seal leaves o empty.
func (o *openBatch) seal() encodedBatch {
	sealed := encodedBatch{Items: append([]byte{batchVersion}, s2.Encode(nil, o.items)...), Nanos: o.earliest}
	o.items = o.items[:0]
	return sealed
}

type packFn struct {
	Shards int
	open   []openBatch
}

func (fn *packFn) StartBundle(func(beam.EventTime, int, encodedBatch)) {
	fn.open = make([]openBatch, fn.Shards)
}

func (fn *packFn) ProcessElement(it encodedElement, emit func(beam.EventTime, int, encodedBatch)) {
	fn.open[it.Shard].add(it.CommitNanos, it.Encoded)
	if len(fn.open[it.Shard].items) >= batchBytes {
		fn.send(it.Shard, emit)
	}
}

func (fn *packFn) FinishBundle(emit func(beam.EventTime, int, encodedBatch)) {
	for shard, open := range fn.open {
		if len(open.items) > 0 {
			fn.send(shard, emit)
		}
	}
}

func (fn *packFn) send(shard int, emit func(beam.EventTime, int, encodedBatch)) {
	sealed := fn.open[shard].seal()
	emit(mtime.FromTime(time.Unix(0, sealed.Nanos)), shard, sealed)
}

// elementCodec uses the coder that Beam has for T.
type elementCodec[T any] struct {
	encoder beam.ElementEncoder
	decoder beam.ElementDecoder
}

func (c *elementCodec[T]) emit(element T, commit time.Time, shard int, emit func(encodedElement)) error {
	if c.encoder == nil {
		c.encoder = beam.NewElementEncoder(reflect.TypeFor[T]())
	}
	encoded := bytes.NewBuffer(make([]byte, 0, 1024))
	if err := c.encoder.Encode(element, encoded); err != nil {
		return err
	}
	emit(encodedElement{Shard: shard, CommitNanos: commit.UnixNano(), Encoded: encoded.Bytes()})
	return nil
}

func (c *elementCodec[T]) decode(group commitGroup) ([]T, error) {
	if c.decoder == nil {
		c.decoder = beam.NewElementDecoder(reflect.TypeFor[T]())
	}
	elements := make([]T, len(group.Encoded))
	for i, encoded := range group.Encoded {
		element, err := c.decoder.Decode(bytes.NewReader(encoded))
		if err != nil {
			return nil, err
		}
		elements[i] = element.(T)
	}
	return elements, nil
}
