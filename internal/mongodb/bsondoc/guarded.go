package bsondoc

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Guarded is the replacement of a mirror's document under a condition. The condition is in the update and not in its
// filter, since a filter on _id alone costs the server far less.
type Guarded struct {
	ID       bsoncore.Value
	Document bson.Raw
	// Keep are fields that the new document takes over from the stored one.
	Keep []string
}

// IfUnchanged returns the update statement that replaces the document only if its _sync is still the one that was read.
func (g Guarded) IfUnchanged(syncRead bsoncore.Value) bson.Raw {
	path, value := FieldSync, syncRead
	if state, ok := syncRead.DocumentOK(); ok && state.Lookup(syncDigest).Type == bsoncore.TypeInt64 {
		path, value = PathDigest, state.Lookup(syncDigest)
	}
	return g.statement(false, len(value.Data), func(b *nested) {
		b.array("$eq")
		if value.Type == 0 {
			b.document("0").text("$type", "$"+path).end().text("1", "missing")
		} else {
			b.text("0", "$"+path).document("1").value("$literal", value).end()
		}
		b.end()
	})
}

// IfNewer returns the update statement that stores a whole row or a tombstone with no read. It does so only where
// [Merge] would leave nothing of what is stored.
func (g Guarded) IfNewer(version Version) bson.Raw {
	return g.statement(true, 0, func(b *nested) {
		b.array("$and").document("0").array("$lt").text("0", "$"+PathLatest)
		b.dst = version.appendTo(b.dst, "1")
		b.end().end().document("1").text("$not", "$"+PathLost).end().end()
	})
}

func (g Guarded) statement(upsert bool, conditionSize int, condition func(*nested)) bson.Raw {
	const overhead = 256
	b := nested{dst: make([]byte, 0, overhead+len(g.ID.Data)+len(g.Document)+conditionSize)}
	// The names in a composite id are escaped, so none is taken for an operator.
	b.open().document("q").value(FieldID, g.ID).end()
	b.array("u").document("0").document("$replaceWith").array("$cond").document("0")
	condition(&b)
	b.end().document("1")
	literal := bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: g.Document}
	if len(g.Keep) == 0 {
		b.value("$literal", literal)
	} else {
		b.array("$mergeObjects").document("0").value("$literal", literal).end().document("1")
		for _, field := range g.Keep {
			b.text(field, "$"+field)
		}
		b.end().end()
	}
	b.end().text("2", "$$ROOT").end().end().end().end()
	b.dst = bsoncore.AppendBooleanElement(b.dst, "upsert", upsert)
	return b.end().dst
}

// nested builds a document in one buffer.
type nested struct {
	dst    []byte
	starts [12]int32
	depth  int
}

func (b *nested) open() *nested {
	b.starts[b.depth], b.dst = bsoncore.ReserveLength(b.dst)
	b.depth++
	return b
}

func (b *nested) end() *nested {
	b.depth--
	b.dst = EndDocument(b.dst, b.starts[b.depth])
	return b
}

func (b *nested) document(name string) *nested {
	b.dst = bsoncore.AppendHeader(b.dst, bsoncore.TypeEmbeddedDocument, name)
	return b.open()
}

func (b *nested) array(name string) *nested {
	b.dst = bsoncore.AppendHeader(b.dst, bsoncore.TypeArray, name)
	return b.open()
}

func (b *nested) text(name, text string) *nested {
	b.dst = bsoncore.AppendStringElement(b.dst, name, text)
	return b
}

func (b *nested) value(name string, value bsoncore.Value) *nested {
	b.dst = bsoncore.AppendValueElement(b.dst, name, value)
	return b
}
