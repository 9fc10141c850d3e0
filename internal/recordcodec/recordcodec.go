// Package recordcodec turns records and changes into bytes and back, for the steps that a runner keeps apart.
//
// Most of a small record repeats the one before it: its source, table, column names and types. So a [Writer] spells
// each such part once, and then refers to it by its offset. Decoded text points into the bytes, which must never
// change.
package recordcodec

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spanbeam/spanbeam/changestreams"
)

// version leads the bytes of each Writer.
const version = 1

var errDamaged = errors.New("an encoded change is damaged")

// AppendRecord appends a record that [ReadRecord] can read by itself.
func AppendRecord(dst []byte, record *changestreams.DataChangeRecord) []byte {
	w := Writer{bytes: dst, start: len(dst)}
	w.Record(record)
	return w.bytes
}

// AppendChange appends a change that [ReadChange] can read by itself.
func AppendChange(dst []byte, change *changestreams.Change) []byte {
	w := Writer{bytes: dst, start: len(dst)}
	w.Change(change)
	return w.bytes
}

// ReadRecord reads exactly what [AppendRecord] appended.
func ReadRecord(src []byte) (record changestreams.DataChangeRecord, err error) {
	r := Reader{bytes: src}
	end, err := r.Record(First, &record)
	return record, r.wantEnd(end, err)
}

// ReadChange reads exactly what [AppendChange] appended.
func ReadChange(src []byte) (change changestreams.Change, err error) {
	r := Reader{bytes: src}
	end, err := r.Change(First, &change)
	return change, r.wantEnd(end, err)
}

func (r *Reader) wantEnd(end int, err error) error {
	if end != len(r.bytes) {
		return cmp.Or(err, errDamaged)
	}
	return err
}

func checkVersion(bytes []byte) error {
	switch {
	case len(bytes) == 0:
		return errDamaged
	case bytes[0] != version:
		return fmt.Errorf("an encoded change has format %d, which needs a newer spanbeam", bytes[0])
	default:
		return nil
	}
}
