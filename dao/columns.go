package dao

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/spanbeam/spanbeam/changestreams"
)

// maxCacheBytes bounds each cache: sparse updates can bring endless combinations of columns.
const maxCacheBytes = 2 << 20

// columnSet is the column_types of a record, which many records share.
type columnSet struct {
	encoded string
	types   []changestreams.ColumnType
	// sorted is types in order of name, and rank has each one's index there.
	sorted []changestreams.ColumnType
	rank   map[string]int
}

// giveTypes looks a column up only if it does not follow the last one by name, as members of JSON mostly do.
func (s *columnSet) giveTypes(row changestreams.Row) {
	next := 0
	for i := range row {
		column, known := &row[i], true
		if next == len(s.sorted) || s.sorted[next].Name != column.Name {
			next, known = s.rank[column.Name]
		}
		if known {
			column.Value.Type = s.sorted[next].Type
			next++
		}
	}
}

var noColumns = &columnSet{}

// describedType is a type as a record spells it.
type describedType struct {
	code       changestreams.Type
	descriptor string
}

// typeCache remembers types by their encoded bytes, which are most of a small record.
type typeCache struct {
	sets  cache[*columnSet]
	types cache[describedType]
	// lastMetadata is shared by the thousands of change stream queries, which all get the same.
	lastMetadata atomic.Pointer[parsedMetadata]
}

type parsedMetadata struct {
	encoded  string
	metadata *spannerpb.ResultSetMetadata
}

func (c *typeCache) parseMetadata(f *firstError, encoded []byte) *spannerpb.ResultSetMetadata {
	if last := c.lastMetadata.Load(); last != nil && last.encoded == string(encoded) {
		return last.metadata
	}
	metadata := &spannerpb.ResultSetMetadata{}
	f.fail(proto.Unmarshal(encoded, metadata))
	if f.err == nil {
		c.lastMetadata.Store(&parsedMetadata{string(encoded), metadata})
	}
	return metadata
}

type cache[T any] struct {
	mu      sync.RWMutex
	entries map[string]T
	bytes   int
}

func (c *cache[T]) get(key []byte) (T, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	entry, ok := c.entries[string(key)]
	return entry, ok
}

func (c *cache[T]) put(key string, entry T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += len(key)
	if c.entries == nil || c.bytes > maxCacheBytes {
		c.entries, c.bytes = map[string]T{}, len(key)
	}
	c.entries[key] = entry
}

func (c *typeCache) addSet(encoded []byte, types []changestreams.ColumnType) *columnSet {
	set := &columnSet{encoded: string(encoded), types: types, rank: make(map[string]int, len(types))}
	for i := range types {
		types[i].Name = strings.Clone(types[i].Name)
		set.rank[types[i].Name] = i
	}
	for _, name := range slices.Sorted(maps.Keys(set.rank)) {
		set.sorted = append(set.sorted, types[set.rank[name]])
		set.rank[name] = len(set.sorted) - 1
	}
	c.sets.put(set.encoded, set)
	return set
}

func (c *typeCache) describe(f *firstError, encoded []byte, parse func([]byte) (describedType, error)) describedType {
	if described, ok := c.types.get(encoded); ok {
		return described
	}
	described, err := parse(encoded)
	if err != nil {
		f.fail(fmt.Errorf("a column's type: %w", err))
	} else {
		c.types.put(string(encoded), described)
	}
	return described
}

type jsonType struct {
	// Code is a number where the sender knew a type that spannerpb does not.
	Code    json.RawMessage `json:"code"`
	Element *jsonType       `json:"array_element_type"`
}

func parseJSONType(text []byte) (describedType, error) {
	var compact bytes.Buffer
	var parsed jsonType
	if err := json.Compact(&compact, text); err != nil {
		return describedType{}, err
	}
	err := json.Unmarshal(text, &parsed)
	return describedType{parsed.code(0), compact.String()}, err
}

func (t jsonType) code(depth int) changestreams.Type {
	code := changestreams.Type(bytes.Trim(t.Code, `"`))
	switch {
	case code == "ARRAY" && t.Element != nil && depth < maxListDepth:
		return changestreams.ArrayOf(t.Element.code(depth + 1))
	case code == "INT":
		return changestreams.TypeInt64
	default:
		return code
	}
}

func describeProtoType(t *spannerpb.Type) (describedType, error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(t)
	if err != nil {
		return describedType{}, err
	}
	return parseJSONType(text)
}
