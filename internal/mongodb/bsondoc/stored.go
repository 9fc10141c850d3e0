package bsondoc

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// The parts of _sync, and the paths to those that queries name.
const (
	syncLatest  = "v"
	syncBase    = "b"
	syncLive    = "live"
	syncFields  = "c"
	syncLost    = "lost"
	syncSince   = "t"
	syncRewrite = "r"
	// syncArrays has the states of embedded rows. A document that has it also has syncDigest, a hash of all its state.
	syncArrays = "e"
	syncDigest = "h"
	// The state of an embedded row also has its key, when its tombstone goes, and its fields if they are not shown.
	syncKey     = "k"
	syncPurgeAt = "p"
	syncHidden  = "d"

	PathLatest = FieldSync + "." + syncLatest
	PathLive   = FieldSync + "." + syncLive
	PathSince  = FieldSync + "." + syncSince
	PathFields = FieldSync + "." + syncFields
	PathLost   = FieldSync + "." + syncLost
	PathDigest = FieldSync + "." + syncDigest
)

// Document returns the row as it is stored, and the part of it that is the value of _sync.
func (r *Row) Document() (document, sync bson.Raw) {
	start, dst := bsoncore.ReserveLength(make([]byte, 0, r.familySize()))
	dst = r.appendFields(bsoncore.AppendValueElement(dst, FieldID, r.ID))
	dst = Stamp{FieldExpireAt, r.ExpireAt}.appendTo(dst)
	dst = Stamp{FieldPurgeAt, r.PurgeAt}.appendTo(dst)

	syncStart, dst := beginDocument(dst, FieldSync)
	// A document that lacks one of its embedded rows is hidden like one that lacks a column.
	dst = r.appendState(dst, r.lacksRows())
	if len(r.arrays) > 0 {
		dst = bsoncore.AppendInt64Element(dst, syncDigest, int64(xxhash.Sum64(dst[syncStart+4:])))
	}
	dst = EndDocument(EndDocument(dst, syncStart), start)
	return dst, dst[syncStart : len(dst)-1]
}

func (r *Row) appendFields(dst []byte) []byte {
	for i := range r.fields {
		dst = bsoncore.AppendValueElement(dst, r.fields[i].name, r.fields[i].value)
	}
	for i := range r.arrays {
		dst = r.arrays[i].appendShown(dst)
	}
	return dst
}

func (r *Row) appendState(dst []byte, hide bool) []byte {
	dst = r.base.appendTo(r.latest.appendTo(dst, syncLatest), syncBase)
	if !r.base.isZero() {
		dst = bsoncore.AppendBooleanElement(dst, syncLive, r.live)
	}
	dst = r.since.appendTo(appendFieldVersions(dst, r.fields), syncSince)
	if r.rewrite != 0 {
		dst = bsoncore.AppendInt64Element(dst, syncRewrite, r.rewrite)
	}
	var start int32
	if hide || r.hasLost() {
		start, dst = beginDocument(dst, syncLost)
		dst = EndDocument(appendFieldVersions(r.lostBase.appendTo(dst, syncBase), r.lostFields), start)
	}
	if len(r.arrays) > 0 {
		start, dst = beginDocument(dst, syncArrays)
		for i := range r.arrays {
			dst = r.arrays[i].appendStates(dst)
		}
		dst = EndDocument(dst, start)
	}
	return dst
}

func appendFieldVersions(dst []byte, fields []field) []byte {
	if !slices.ContainsFunc(fields, func(f field) bool { return !f.version.isZero() }) {
		return dst
	}
	start, dst := beginDocument(dst, syncFields)
	for i := range fields {
		dst = fields[i].version.appendTo(dst, fields[i].name)
	}
	return EndDocument(dst, start)
}

// ParseRow undoes [Row.Document]; the results share the document's memory. Sync is the value of _sync, which is zero in
// a document that was put there by other means. That, or a _sync that someone has edited, gives a row of which nothing
// is known.
func ParseRow(document bson.Raw) (row Row, sync bsoncore.Value) {
	row.fields = make([]field, 0, 16)
	for name, value := range Elements(document) {
		switch name {
		case FieldID:
			row.ID = value
		case FieldExpireAt:
			row.ExpireAt = dateOf(value)
		case FieldPurgeAt:
			row.PurgeAt = dateOf(value)
		case FieldSync:
			sync = value
		default:
			row.fields = append(row.fields, field{name: name, value: value})
		}
	}
	slices.SortFunc(row.fields, byName)
	if sync.Type != bsoncore.TypeEmbeddedDocument || !row.readSync(sync.Data) {
		return Row{ID: row.ID}, sync
	}
	return row, sync
}

func dateOf(value bsoncore.Value) time.Time {
	date, _ := value.TimeOK()
	return date
}

func (r *Row) readSync(sync []byte) bool {
	for name, value := range Elements(sync) {
		ok := false
		switch name {
		case syncLatest:
			r.latest, ok = versionFrom(value)
		case syncBase:
			r.base, ok = versionFrom(value)
		case syncSince:
			r.since, ok = versionFrom(value)
		case syncRewrite:
			r.rewrite, ok = value.Int64OK()
		case syncArrays:
			ok = value.Type == bsoncore.TypeEmbeddedDocument && r.readArrays(value.Data)
		case syncPurgeAt:
			r.PurgeAt, ok = value.TimeOK()
		case syncDigest, syncKey, syncHidden:
			ok = true
		case syncLive:
			r.live, ok = value.BooleanOK()
		case syncFields:
			ok = readFieldVersions(value, func(name string, version Version) {
				if f := find(r.fields, name); f != nil {
					f.version = version
				}
			})
		case syncLost:
			ok = value.Type == bsoncore.TypeEmbeddedDocument
			if ok {
				lost := value.Document()
				r.lostBase, _ = versionFrom(lost.Lookup(syncBase))
				readFieldVersions(lost.Lookup(syncFields), func(name string, version Version) {
					r.lostFields = append(r.lostFields, field{name: name, version: version})
				})
			}
		}
		if !ok {
			return false
		}
	}
	return true
}

func readFieldVersions(value bsoncore.Value, set func(string, Version)) bool {
	versions, ok := value.DocumentOK()
	for name, stored := range Elements(versions) {
		version, valid := versionFrom(stored)
		ok = ok && valid
		set(name, version)
	}
	return ok
}

func versionFrom(value bsoncore.Value) (Version, bool) {
	_, data, _ := value.BinaryOK()
	if len(data) != len(Version{}) {
		return Version{}, false
	}
	return Version(data), true
}

// DropValuesUpdate is [Row.DropValues] as an update pipeline.
func DropValuesUpdate() []bson.D {
	sync := bson.D{
		{Key: syncLatest, Value: "$" + PathLatest}, {Key: syncBase, Value: "$" + PathLatest},
		{Key: syncLive, Value: false}, {Key: syncSince, Value: "$" + PathSince},
	}
	return []bson.D{{{Key: "$replaceWith", Value: bson.D{
		{Key: FieldID, Value: "$" + FieldID}, {Key: FieldExpireAt, Value: "$" + FieldExpireAt},
		{Key: FieldPurgeAt, Value: "$" + FieldPurgeAt}, {Key: FieldSync, Value: sync},
	}}}}
}
