package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Erasures is the records of erasures in memory. The zero one is empty. It is safe for concurrent use.
type Erasures struct {
	// last is the last record read.
	last bson.Raw
	// latest is the highest UpTo in nanoseconds, which spares every newer change all work.
	latest atomic.Int64

	mu sync.RWMutex
	// byTable has the scopes that cover a table, by its name in lower case.
	byTable map[string][]*erasureScope
}

// erasureScope is the erasures of one table's rows.
type erasureScope struct {
	salt            []byte
	database, table string
	columns         []string
	upTo            map[digest]int64
}

type digest [16]byte

// digest is a stored format. It reports false if the key lacks a column.
func (s erasureScope) digest(key changestreams.Row) (digest, bool) {
	var buffer [256]byte
	text := append(buffer[:0], s.salt...)
	add := func(part string) { text = append(binary.AppendUvarint(text, uint64(len(part))), part...) }
	add(s.table)
	for _, column := range s.columns {
		switch value := key.Get(column); {
		case value.IsAbsent():
			return digest{}, false
		case value.IsNull():
			text = append(text, 0)
		default:
			text = append(text, 1)
			add(value.Text)
		}
	}
	sum := sha256.Sum256(text)
	return digest(sum[:]), true
}

func (e *Erasures) add(record storedErasure) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byTable == nil {
		e.byTable = map[string][]*erasureScope{}
	}
	scope, upTo := new(record.scope()), time.Time(record.UpTo).UnixNano()
	scopes := e.byTable[strings.ToLower(scope.table)]
	if at := slices.IndexFunc(scopes, func(s *erasureScope) bool {
		return s.database == scope.database && s.table == scope.table && bytes.Equal(s.salt, scope.salt) &&
			slices.Equal(s.columns, scope.columns)
	}); at >= 0 {
		scope = scopes[at]
	} else {
		scope.upTo = map[digest]int64{}
	}
	for _, sum := range record.Digests {
		scope.upTo[digest(sum)] = max(scope.upTo[digest(sum)], upTo)
	}
	for _, table := range record.Tables {
		if table = strings.ToLower(table); !slices.Contains(e.byTable[table], scope) {
			e.byTable[table] = append(e.byTable[table], scope)
		}
	}
	e.latest.Store(max(e.latest.Load(), upTo))
}

// Empty reports whether nothing has been erased.
func (e *Erasures) Empty() bool { return e.latest.Load() == 0 }

// Cover reports whether a change is erased.
func (e *Erasures) Cover(c *changestreams.Change) bool {
	if e.Empty() || c.CommitTimestamp.UnixNano() > e.latest.Load() {
		return false
	}
	upTo, isErased := e.UpTo(c.Source, c.Table, c.RowKey)
	return isErased && !c.CommitTimestamp.After(upTo)
}

// UpTo returns the time up to which a row's changes are erased, if any are. The key is a [changestreams.Change.RowKey].
func (e *Erasures) UpTo(source changestreams.Source, table string, key changestreams.Row) (time.Time, bool) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	var upTo int64
	for _, scope := range e.byTable[strings.ToLower(table)] {
		if scope.database != DatabaseOf(source) {
			continue
		} else if sum, hasColumns := scope.digest(key); hasColumns {
			upTo = max(upTo, scope.upTo[sum])
		}
	}
	return time.Unix(0, upTo), upTo != 0
}

// DatabaseOf returns the path of a source's database.
func DatabaseOf(source changestreams.Source) string {
	return string(source[:max(strings.LastIndexByte(string(source), '/'), 0)])
}
