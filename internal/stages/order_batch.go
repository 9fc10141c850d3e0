package stages

import (
	"cmp"
	"container/heap"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/klauspost/compress/s2"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/recordcodec"
)

func init() { register.Emitter3[beam.EventTime, int, encodedBatch]() }

const (
	batchBytes   = 256 << 10
	batchVersion = 2
)

var errDamagedBatch = errors.New("held changes are damaged")

// encodedBatch is what crosses the shuffle: many items, since runners charge by the element, or else a progress report.
type encodedBatch struct {
	// Items is a version, and then compressed, since runners copy it many times over: the bytes of a
	// recordcodec.Writer, an index entry for each item in commit order, and four bytes that say where the index begins.
	Items []byte
	// Nanos is the commit time of the first item not yet released or, with no items, the progress.
	Nanos int64
}

// indexEntry is stored as eight bytes and four.
type indexEntry struct {
	commitNanos int64
	offset      int
}

const entryBytes = 12

// packer is the part of a DoFn that fills a batch for each shard.
type packer struct {
	Shards int
	Queue  beamcompat.Queue
	open   []openBatch
}

func newPacker(shards int) packer { return packer{Shards: shards, Queue: beamcompat.NewQueue()} }

func (p *packer) StartBundle(ctx context.Context, _ func(beam.EventTime, int, encodedBatch)) error {
	p.open = make([]openBatch, p.Shards)
	for shard := range p.open {
		p.open[shard] = openBatch{shard: shard, writer: recordcodec.NewWriter()}
	}
	return p.Queue.AwaitRoom(ctx)
}

func (p *packer) batchFor(hash uint32) *openBatch { return &p.open[int(hash>>1)%p.Shards] }

func (p *packer) FinishBundle(ctx context.Context, emit func(beam.EventTime, int, encodedBatch)) {
	sent := 0
	for shard := range p.open {
		batch := &p.open[shard]
		if len(batch.index) > 0 {
			batch.send(emit)
		}
		sent += batch.sent
	}
	p.Queue.Sent(ctx, sent)
	p.open = nil
}

// openBatch is one that is being filled.
type openBatch struct {
	shard  int
	writer *recordcodec.Writer
	index  []indexEntry
	// compressed is room to work in.
	compressed []byte
	// sent counts the bytes of all batches before it.
	sent int
}

// add notes an item that was given to the writer.
func (o *openBatch) add(commit time.Time, offset int, emit func(beam.EventTime, int, encodedBatch)) {
	o.index = append(o.index, indexEntry{commit.UnixNano(), offset})
	if len(o.writer.Bytes()) >= batchBytes {
		o.send(emit)
	}
}

// send leaves o empty.
func (o *openBatch) send(emit func(beam.EventTime, int, encodedBatch)) {
	slices.SortFunc(o.index, func(a, b indexEntry) int { return cmp.Compare(a.commitNanos, b.commitNanos) })
	plain := o.writer.Bytes()
	for _, entry := range o.index {
		plain = binary.BigEndian.AppendUint64(plain, uint64(entry.commitNanos))
		plain = binary.BigEndian.AppendUint32(plain, uint32(entry.offset))
	}
	plain = binary.BigEndian.AppendUint32(plain, uint32(len(o.writer.Bytes())))
	//nolint:staticcheck // its successor, MinLZ, takes no block over 8 MiB, and one record can be larger
	o.compressed = s2.Encode(o.compressed, plain)
	batch := encodedBatch{Items: append([]byte{batchVersion}, o.compressed...), Nanos: o.index[0].commitNanos}
	o.writer.Reset()
	o.index, o.sent = o.index[:0], o.sent+len(batch.Items)
	emit(eventTimeOf(batch.Nanos), o.shard, batch)
}

func bytesOf(batches []encodedBatch) (bytes int) {
	for _, batch := range batches {
		bytes += len(batch.Items)
	}
	return bytes
}

func eventTimeOf(commitNanos int64) beam.EventTime { return mtime.FromTime(time.Unix(0, commitNanos)) }

// heldItem is an encoded record or change.
type heldItem struct {
	reader *recordcodec.Reader
	offset int
}

// heldBatch is opened only once its first item is due, so few are uncompressed at a time.
type heldBatch struct {
	encodedBatch
	reader *recordcodec.Reader
	// index has the entries not yet released.
	index []byte
}

func (b *heldBatch) open() error {
	if b.Items[0] != batchVersion {
		return fmt.Errorf("held changes have format %d, which needs an older or a newer spanbeam", b.Items[0])
	}
	plain, err := s2.Decode(nil, b.Items[1:])
	end := len(plain) - 4
	if err != nil || end < 0 {
		return errDamagedBatch
	}
	start := int(binary.BigEndian.Uint32(plain[end:]))
	if start > end || (end-start)%entryBytes != 0 {
		return errDamagedBatch
	}
	b.reader, b.index = recordcodec.NewReader(plain[:start]), plain[start:end]
	return nil
}

// takeEarliest appends the items of the time Nanos, and moves that on. It reports whether any are left.
func (b *heldBatch) takeEarliest(items []heldItem) (_ []heldItem, more bool) {
	for ; len(b.index) > 0; b.index = b.index[entryBytes:] {
		switch commitNanos := int64(binary.BigEndian.Uint64(b.index)); {
		case commitNanos == b.Nanos:
			items = append(items, heldItem{b.reader, int(binary.BigEndian.Uint32(b.index[8:]))})
		case commitNanos > b.Nanos:
			b.Nanos = commitNanos
			return items, true
		}
	}
	return items, false
}

// releaseBefore gives release the items of each commit time before bound, in order, and returns what is left.
func releaseBefore(
	bound int64, batches []encodedBatch, release func(commitNanos int64, items []heldItem) error,
) (left []encodedBatch, err error) {
	held := make(earliestFirst, len(batches))
	for i, batch := range batches {
		held[i] = &heldBatch{encodedBatch: batch}
	}
	heap.Init(&held)
	var items []heldItem
	for len(held) > 0 && held[0].Nanos < bound {
		first, commitNanos, more := held[0], held[0].Nanos, false
		if first.reader == nil {
			if err := first.open(); err != nil {
				return nil, err
			}
		}
		if items, more = first.takeEarliest(items); more {
			heap.Fix(&held, 0)
		} else {
			heap.Pop(&held)
		}
		if len(held) == 0 || held[0].Nanos > commitNanos {
			if err := release(commitNanos, items); err != nil {
				return nil, err
			}
			items = items[:0]
		}
	}
	for _, batch := range held {
		left = append(left, batch.encodedBatch)
	}
	return left, nil
}

// earliestFirst implements heap.Interface.
type earliestFirst []*heldBatch

func (h earliestFirst) Len() int           { return len(h) }
func (h earliestFirst) Less(i, j int) bool { return h[i].Nanos < h[j].Nanos }
func (h earliestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *earliestFirst) Push(batch any)    { *h = append(*h, batch.(*heldBatch)) }

func (h *earliestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}
