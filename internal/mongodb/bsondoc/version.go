package bsondoc

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/sequence"
)

// Version orders the changes of one row by its bytes: commit nanoseconds (8),
// transaction (8), record sequence (8 and 4) and mod index (4). The zero
// Version is older than every change.
//
// Transactions that share a timestamp write different columns, so any fixed
// order serves for them, and a hash keeps the length fixed.
type Version [32]byte

// VersionOf returns the version of a change.
func VersionOf(c *changestreams.Change) Version {
	if c.Snapshot {
		return LastVersionAt(c.CommitTimestamp)
	}
	var v Version
	transaction := fnv.New64a()
	_, _ = transaction.Write(bytesOf(c.TransactionID))
	prefix, number := sequence.Split(c.RecordSequence)
	binary.BigEndian.PutUint64(v[0:], uint64(clampedNanos(c.CommitTimestamp)))
	binary.BigEndian.PutUint64(v[8:], transaction.Sum64()>>1) // the top bit is left to snapshots
	binary.BigEndian.PutUint64(v[16:], prefix)
	binary.BigEndian.PutUint32(v[24:], uint32(min(number, math.MaxUint32)))
	binary.BigEndian.PutUint32(v[28:], uint32(c.ModIndex))
	return v
}

// LastVersionAt comes after every change committed at t.
func LastVersionAt(t time.Time) Version {
	var v Version
	binary.BigEndian.PutUint64(v[:], uint64(clampedNanos(t)))
	v[8] = 0x80
	return v
}

// After reports whether v is newer than other.
func (v Version) After(other Version) bool { return bytes.Compare(v[:], other[:]) > 0 }

// Time returns the commit or read time.
func (v Version) Time() time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(v[:]))).UTC() }

// Binary returns v as it is stored.
func (v Version) Binary() bson.Binary { return bson.Binary{Data: v[:]} }

func (v Version) isZero() bool { return v == Version{} }

func (v Version) appendTo(dst []byte, name string) []byte {
	if v.isZero() {
		return dst
	}
	return bsoncore.AppendBinaryElement(dst, name, bson.TypeBinaryGeneric, v[:])
}

// Newer returns the later of two versions.
func Newer(a, b Version) Version {
	if b.After(a) {
		return b
	}
	return a
}

// clampedNanos is UnixNano for times at which that would wrap or be negative.
func clampedNanos(t time.Time) int64 { return max(int64(t.Sub(time.Unix(0, 0))), 0) }
