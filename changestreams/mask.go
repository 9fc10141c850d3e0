package changestreams

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"slices"
	"sync"
	"unicode/utf8"
)

// Mask turns the text of a value into what is stored in its place. It must be safe for concurrent use.
type Mask func(text string) string

// Hash returns the mask that gives the HMAC-SHA256 of the text under a key, in lower-case hex.
func Hash(key []byte) Mask {
	type hasher struct {
		mac    hash.Hash
		buffer []byte
	}
	key = slices.Clone(key)
	hashers := &sync.Pool{New: func() any { return &hasher{mac: hmac.New(sha256.New, key)} }}
	return func(text string) string {
		h := hashers.Get().(*hasher)
		defer hashers.Put(h)
		h.mac.Reset()
		h.buffer = append(h.buffer[:0], text...)
		h.mac.Write(h.buffer)
		sum := h.mac.Sum(h.buffer[:0])
		h.buffer = hex.AppendEncode(sum, sum)
		return string(h.buffer[sha256.Size:])
	}
}

// Last4 is the mask that keeps the last four characters, after four stars. Of a text that has no more it keeps none.
func Last4(text string) string {
	const stars = "****"
	start := len(text)
	for range 4 {
		_, size := utf8.DecodeLastRuneInString(text[:start])
		start -= size
	}
	if start == 0 {
		return stars
	}
	return stars + text[start:]
}

// Apply returns the masked value, which has [TypeMasked]. It masks the [Value.Canonical] text, and an array element by
// element. NULL stays NULL, and no value is masked twice.
func (m Mask) Apply(v Value) Value {
	if v.checkPresent() != nil || v.IsMasked() {
		return v
	}
	elements, err := v.elementsIfArray()
	if err != nil {
		return quoted(TypeMasked, m(v.Canonical().Text))
	}
	for i, element := range elements {
		elements[i] = m.Apply(element)
	}
	return Array(TypeMasked, elements...)
}

func (v Value) elementsIfArray() ([]Value, error) {
	if _, isArray := v.Type.Element(); !isArray {
		return nil, ErrWrongType
	}
	return v.Elements()
}

// IsMasked reports whether a [Mask] has made the value.
func (v Value) IsMasked() bool {
	return v.Type == TypeMasked || v.Type == arrayPrefix+TypeMasked+">"
}

// Mask returns a copy of c in which the column's new and old values are masked.
//
// The mask of a key column must give different keys different texts, as [Hash] does. It also changes RowKey and ID,
// which would otherwise give the key away.
func (c Change) Mask(name string, mask Mask) Change {
	masked := func(row Row) Row {
		if value := row.Get(name); !value.IsAbsent() {
			return row.with(name, mask.Apply(value))
		}
		return row
	}
	c.New, c.Old = masked(c.New), masked(c.Old)
	key := c.Keys.Get(name)
	if key.checkPresent() != nil || key.IsMasked() {
		return c
	}
	c.Keys = masked(c.Keys)
	// RowKey has the column under its name in Spanner, which is its only mark if it was renamed.
	at := c.RowKey.index(name)
	if at < 0 || c.RowKey[at].Value != key.Canonical() {
		at = slices.IndexFunc(c.RowKey, func(column Column) bool { return column.Value == key.Canonical() })
	}
	if at >= 0 {
		c.RowKey = c.RowKey.with(c.RowKey[at].Name, c.Keys.Get(name))
	}
	id := c.ID.Bytes()
	sum := sha256.Sum256([]byte(mask(hex.EncodeToString(id[:]))))
	c.ID.HashHigh, c.ID.HashLow = int64(binary.BigEndian.Uint64(sum[0:])), int64(binary.BigEndian.Uint64(sum[8:]))
	return c
}
