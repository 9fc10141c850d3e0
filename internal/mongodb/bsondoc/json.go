package bsondoc

import (
	"bytes"
	"errors"
	"slices"
	"strconv"

	"github.com/go-faster/jx"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/internal/jsontext"
)

// maxJSONDepth leaves room, under MongoDB's limit of 100 levels, for the fields around a value.
const maxJSONDepth = 90

var errNotBSON = errors.New("BSON cannot hold this JSON value")

// appendJSON converts plain JSON: unlike Extended JSON, it gives no meaning to a key such as $date.
func appendJSON(dst []byte, text string) ([]byte, bsoncore.Type, bool) {
	// Not from jx's pool: that keeps the buffer, and its next user could read into our string.
	d := jx.DecodeBytes(bytesOf(text))
	converter := jsonConverter{decoder: d, dst: dst}
	kind, err := converter.value(0)
	return converter.dst, kind, err == nil && jsontext.End(d) == nil
}

type jsonConverter struct {
	decoder *jx.Decoder
	dst     []byte
}

func (c *jsonConverter) value(depth int) (bsoncore.Type, error) {
	switch next := c.decoder.Next(); {
	case next == jx.Null:
		return bsoncore.TypeNull, c.decoder.Null()
	case next == jx.Bool:
		b, err := c.decoder.Bool()
		c.dst = bsoncore.AppendBoolean(c.dst, b)
		return bsoncore.TypeBoolean, err
	case next == jx.String:
		text, err := c.decoder.StrBytes()
		c.dst = bsoncore.AppendString(c.dst, textOf(text))
		return bsoncore.TypeString, err
	case next == jx.Number:
		return c.number()
	case next == jx.Array && depth < maxJSONDepth:
		return bsoncore.TypeArray, c.array(depth + 1)
	case next == jx.Object && depth < maxJSONDepth:
		return bsoncore.TypeEmbeddedDocument, c.object(depth + 1)
	default:
		return 0, errNotBSON
	}
}

func (c *jsonConverter) number() (kind bsoncore.Type, err error) {
	text, err := c.decoder.Raw()
	if err != nil {
		return 0, err
	}
	var exact bool
	if c.dst, kind, exact = appendNumber(c.dst, textOf(text)); !exact {
		return 0, errNotBSON
	}
	return kind, nil
}

func (c *jsonConverter) element(name string, depth int) error {
	var typeAt int
	typeAt, c.dst = beginElement(c.dst, name)
	kind, err := c.value(depth)
	c.dst[typeAt] = byte(kind)
	return err
}

func (c *jsonConverter) array(depth int) error {
	var start int32
	start, c.dst = bsoncore.ReserveLength(c.dst)
	index := -1
	err := c.decoder.Arr(func(*jx.Decoder) error {
		index++
		return c.element(strconv.Itoa(index), depth)
	})
	c.dst = EndDocument(c.dst, start)
	return err
}

func (c *jsonConverter) object(depth int) error {
	var start int32
	start, c.dst = bsoncore.ReserveLength(c.dst)
	// Spanner sorts keys, by bytes or (jsonb) by length first. Either order proves that none repeats.
	var previous []byte
	first, byBytes, byLength := true, true, true
	err := c.decoder.ObjBytes(func(_ *jx.Decoder, key []byte) error {
		if bytes.IndexByte(key, 0) >= 0 {
			return errNotBSON
		}
		if !first {
			after := bytes.Compare(key, previous) > 0
			byBytes = byBytes && after
			byLength = byLength && (len(key) > len(previous) || len(key) == len(previous) && after)
		}
		first, previous = false, key
		return c.element(textOf(key), depth)
	})
	c.dst = EndDocument(c.dst, start)
	if err == nil && !byBytes && !byLength {
		c.dst = keepLastOfEachKey(c.dst, start)
	}
	return err
}

func keepLastOfEachKey(dst []byte, start int32) []byte {
	object := slices.Clone(dst[start:])
	last := map[string]int{}
	position := 0
	for name := range Elements(object) {
		last[name] = position
		position++
	}
	_, dst = bsoncore.ReserveLength(dst[:start])
	position = 0
	for name, value := range Elements(object) {
		if last[name] == position {
			dst = bsoncore.AppendValueElement(dst, name, value)
		}
		position++
	}
	return EndDocument(dst, start)
}
