package partitions

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// checkpointVersion leads every checkpoint. Runners keep checkpoints across
// pipeline updates, so each version ever released must stay readable.
const checkpointVersion = 1

var errDamagedCheckpoint = errors.New("the lane's checkpoint is damaged")

// Checkpoint returns the lane's state, for [RestoreLane].
func (l *Lane) Checkpoint() []byte {
	size := 64
	for _, w := range l.windows {
		for id := range w.cursors {
			size += len(w.cursors) * (len(id.token) + 64)
			break
		}
	}
	b := append(make([]byte, 0, size), checkpointVersion)
	b = appendNumbers(b, l.next, l.reached, bit(l.shortQueries), instant(len(l.digests)))
	for _, digest := range l.digests {
		b = appendNumbers(b, instantOf(digest.WindowStart), instant(digest.Sum))
	}
	b = appendNumbers(b, instant(len(l.windows)))
	for _, w := range l.windows {
		b = appendNumbers(b, w.start, w.end, bit(w.listing != nil), bit(w.reachedEnd), instant(len(w.cursors)))
		for id, c := range w.cursors {
			b = appendNumbers(appendString(appendString(b, id.placement), id.token), bit(c != nil))
			if c != nil {
				b = appendNumbers(b, c.from-w.start, c.at-w.start, c.listedStart, c.nextStart)
				b = appendString(b, c.emittedIDs)
			}
		}
	}
	return b
}

// RestoreLane returns the lane that made the checkpoint, with no query open.
// An empty checkpoint is a new lane.
func RestoreLane(plan Plan, checkpoint []byte) (*Lane, error) {
	l := NewLane(plan)
	if len(checkpoint) == 0 {
		return l, nil
	}
	if checkpoint[0] != checkpointVersion {
		return nil, fmt.Errorf("the lane's checkpoint has format %d, which needs a newer spanbeam", checkpoint[0])
	}
	d := &decoder{rest: checkpoint[1:]}
	l.next, l.reached, l.shortQueries = d.time(), d.time(), d.isSet()
	for range d.count() {
		l.digests = append(l.digests, Digest{WindowStart: d.time().time(), Sum: int64(d.number())})
	}
	windows := d.count()
	d.require(windows <= maxOpenWindows)
	for i := 0; i < windows && !d.failed; i++ {
		l.restoreWindow(d)
	}
	if d.failed || len(d.rest) > 0 {
		return nil, errDamagedCheckpoint
	}
	return l, nil
}

func (l *Lane) restoreWindow(d *decoder) {
	w := l.addWindow(d.time(), d.time())
	unlisted := d.isSet()
	w.reachedEnd = d.isSet()
	for i := d.count(); i > 0 && !d.failed; i-- {
		id := partitionID{string(d.bytes()), string(d.bytes())}
		_, repeated := w.cursors[id]
		d.require(!repeated && id.token != "")
		if isOpen := d.isSet(); !isOpen {
			w.cursors[id] = nil
			continue
		}
		c := l.follow(w, id, w.start)
		c.from, c.at, c.listedStart, c.nextStart = w.start+d.time(), w.start+d.time(), d.time(), d.time()
		c.emittedIDs = bytes.Clone(d.bytes())
		d.require(w.start <= c.from && c.from <= c.at && c.at < w.end)
	}
	d.require(w.start < w.end && w.end <= l.next)
	if unlisted {
		d.require(len(w.cursors) == 0)
		l.awaitListing(w)
	} else {
		d.require(w.open > 0)
	}
}

func appendNumbers(b []byte, numbers ...instant) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

func appendString[Text string | []byte](b []byte, text Text) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func bit(set bool) instant {
	if set {
		return 1
	}
	return 0
}

// decoder reads what appendNumbers and appendString wrote. After a failure it yields zeros.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.failed = nil, true
	}
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	d.rest = d.rest[max(size, 0):]
	d.require(size > 0)
	return n
}

func (d *decoder) time() instant {
	i := instant(d.number())
	d.require(i >= 0)
	return i
}

func (d *decoder) isSet() bool { return d.number() != 0 }

// count reads a number of items that each take at least a byte.
func (d *decoder) count() int {
	n := d.number()
	d.require(n <= uint64(len(d.rest)))
	return int(min(n, uint64(len(d.rest))))
}

func (d *decoder) bytes() []byte {
	n := d.count()
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}
