package dao

import (
	"errors"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// ChangeStreamResultSet streams the records of one query. It is for one goroutine:
// to end it from another, cancel the query's context.
type ChangeStreamResultSet struct {
	query   *streamQuery
	values  *valueStream
	decoder decoder
	// knowsForm is set once the decoder was told the result's type.
	knowsForm bool

	// taken counts the decoder's records that Next has passed.
	taken   int
	rowSize int
	// ending is the error that stopped the decoding. Next reports it after the records before it.
	ending error

	// reached is the time of the last record, or zero before the first.
	reached time.Time

	record changestreams.Record
	size   int
	done   bool
	err    error
}

// Next waits for the next record, and reports whether there is one.
//
// A query can end without an error before its partition does. Only child
// partition records or a partition end record show that the partition is over.
func (r *ChangeStreamResultSet) Next() bool {
	r.record, r.size = nil, 0
	for !r.done && !r.Buffered() {
		if r.ending == nil {
			r.ending = r.decodeRow()
			continue
		}
		r.Close()
		if !errors.Is(r.ending, errEnd) {
			r.err = r.query.explain(r.ending, r.reached)
		}
	}
	if r.done {
		return false
	}
	r.record, r.size, r.rowSize = r.decoder.records[r.taken], r.rowSize, 0
	r.taken++
	r.reached = r.record.Time()
	return true
}

func (r *ChangeStreamResultSet) decodeRow() (err error) {
	if r.values == nil {
		r.values, err = r.query.open()
		if err != nil {
			return err
		}
	}
	if !r.values.buffered() {
		r.decoder.release()
	}
	value, err := r.values.next()
	if err != nil {
		return err
	}
	if !r.knowsForm {
		if err := r.decoder.expect(r.values.metadata.GetRowType().GetFields()[0].GetType()); err != nil {
			return err
		}
		r.knowsForm = true
	}
	r.taken, r.rowSize = 0, len(value)
	return r.decoder.decode(value)
}

// Record returns the record that Next found. It stays valid after further calls.
func (r *ChangeStreamResultSet) Record() changestreams.Record { return r.record }

// Size returns about how many bytes the record took on the wire.
func (r *ChangeStreamResultSet) Size() int { return r.size }

// Buffered reports whether Next can return a record without waiting for Spanner.
func (r *ChangeStreamResultSet) Buffered() bool {
	// A row may hold no record that we know, so it counts only once it is decoded.
	for !r.done && r.ending == nil && r.taken >= len(r.decoder.records) && r.values != nil && r.values.buffered() {
		r.ending = r.decodeRow()
	}
	return !r.done && r.taken < len(r.decoder.records)
}

// Err returns the error that made Next return false, if any.
func (r *ChangeStreamResultSet) Err() error { return r.err }

// Close ends the query. It may be called more than once.
func (r *ChangeStreamResultSet) Close() {
	if !r.done && r.values != nil {
		r.values.end()
	}
	r.done = true
}
