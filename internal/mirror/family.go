package mirror

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Schemas are tables by their names in lower case.
type Schemas map[string]changestreams.Table

// SchemasOf indexes tables.
func SchemasOf(tables []changestreams.Table) Schemas {
	schemas := make(Schemas, len(tables))
	for _, table := range tables {
		schemas[strings.ToLower(table.Name)] = table
	}
	return schemas
}

// Get returns a table, which has only that name if it is not known.
func (s Schemas) Get(name string) changestreams.Table {
	if table, isKnown := s[strings.ToLower(name)]; isKnown {
		return table
	}
	return changestreams.Table{Name: name}
}

// Embedding says where the rows of an embedded table are, within the documents of another.
type Embedding struct {
	// Root is the table of the documents.
	Root *Table
	// Fields lead from a document to the rows.
	Fields []string

	rootKeys []changestreams.ColumnType
	// keys has, for each of Fields, the key columns that its table adds to its parent's.
	keys [][]keyColumn
	// parentFields are the fields of the key that an element does not repeat.
	parentFields []string
	// fits is false if a table on the way is not known, or not keyed under its parent.
	fits bool
}

func embeddingOf(job settings.Job, schemas Schemas, table changestreams.Table) *Embedding {
	e, child := &Embedding{fits: true}, table
	for {
		name, field := job.Sink.Layout.EmbeddedIn(child.Name)
		if name == "" {
			break
		}
		parent := schemas.Get(name)
		e.fits = e.fits && documents.KeyedUnder(child, parent) && len(child.Descending) == len(child.Keys) &&
			len(parent.Columns()) > 0 && len(child.Columns()) > 0
		var own []keyColumn
		for i := 0; e.fits && i < len(child.Keys); i++ {
			if i >= len(parent.Keys) {
				own = append(own, keyColumn{child.Keys[i], child.Descending[i], child.NullsLast[i]})
			} else if child.Name == table.Name {
				e.parentFields = append(e.parentFields, job.Shape.NameOf(child.Name, child.Keys[i].Name))
			}
		}
		e.Fields, e.keys, child = slices.Insert(e.Fields, 0, field), slices.Insert(e.keys, 0, own), parent
	}
	e.Root, e.rootKeys = new(NewTable(job, schemas, child)), child.Keys
	return e
}

// String is the same for two embeddings just if they put every row in the same place. It is a stored format.
func (e *Embedding) String() string {
	if e == nil {
		return ""
	}
	var text strings.Builder
	text.WriteString(e.Root.Name)
	for _, column := range e.rootKeys {
		fmt.Fprintf(&text, " (%s %s)", column.Name, column.Type)
	}
	for i, field := range e.Fields {
		text.WriteString(", " + field)
		for _, column := range e.keys[i] {
			fmt.Fprintf(&text, " (%s %s %v %v)", column.Name, column.Type, column.descending, column.nullsLast)
		}
	}
	return text.String()
}

func arraysOf(layout documents.Layout, table string) bsondoc.Arrays {
	var arrays bsondoc.Arrays
	for field, child := range layout.Table(table).Embed {
		if arrays == nil {
			arrays = bsondoc.Arrays{}
		}
		arrays[field] = arraysOf(layout, child)
	}
	return arrays
}

// Root returns the table whose documents hold this one's rows, which may be t itself.
func (t *Table) Root() *Table {
	if t.Embedding != nil {
		return t.Embedding.Root
	}
	return t
}

// Fields lead from a document to the table's rows. There are none unless it is embedded.
func (t *Table) Fields() []string {
	if t.Embedding != nil {
		return t.Embedding.Fields
	}
	return nil
}

// IsFamily reports whether the table's documents hold embedded rows.
func (t *Table) IsFamily() bool { return len(t.Root().Arrays) > 0 }

// AddressOf returns where a row is stored, given its [changestreams.Change.RowKey]. It returns false for an embedded
// row whose key is not that of its table today.
func (t *Table) AddressOf(key changestreams.Row) (bsondoc.Address, bool) {
	e := t.Embedding
	if e == nil {
		return bsondoc.Address{ID: bsondoc.RowID(key)}, true
	}
	rootKey, fits, columns := make(changestreams.Row, len(e.rootKeys)), e.fits, len(e.rootKeys)
	for i, column := range e.rootKeys {
		rootKey[i] = changestreams.Col(column.Name, key.Get(column.Name))
		fits = fits && !rootKey[i].Value.IsAbsent()
	}
	address := bsondoc.Address{ID: bsondoc.RowID(rootKey.SortedByName()), Path: make([]bsondoc.Step, len(e.Fields))}
	for i, field := range e.Fields {
		var encoded []byte
		for _, column := range e.keys[i] {
			var ok bool
			encoded, ok = column.appendKey(encoded, key.Get(column.Name))
			fits, columns = fits && ok, columns+1
		}
		address.Path[i] = bsondoc.Step{Field: field, Key: string(encoded)}
	}
	return address, fits && columns == len(key)
}

// KeyAt undoes AddressOf, and gives the key in the order of its columns. It returns false for an address that no row
// of the table has.
func (t *Table) KeyAt(address bsondoc.Address) (changestreams.Row, bool) {
	e := t.Embedding
	if e == nil {
		return bsondoc.KeyOf(address.ID, t.keys)
	}
	key, ok := bsondoc.KeyOf(address.ID, e.rootKeys)
	if !ok || !e.fits {
		return nil, false
	}
	for i := range key {
		key[i].Name = t.keys[i].Name
	}
	for i, step := range address.Path {
		rest := step.Key
		for _, column := range e.keys[i] {
			var value changestreams.Value
			if value, rest, ok = column.readKey(rest); !ok {
				return nil, false
			}
			key = append(key, changestreams.Col(t.keys[len(key)].Name, value))
		}
		if rest != "" {
			return nil, false
		}
	}
	return key, true
}

// Parse is [bsondoc.ParseRow] for a document that holds the table's rows. The application's own fields are left out.
func (t *Table) Parse(document bson.Raw) (bsondoc.Row, bsoncore.Value) {
	row, sync := bsondoc.ParseRow(document)
	if kept := t.Root().KeepFields; len(kept) > 0 {
		row.KeepFields(func(field string) bool { return !slices.Contains(kept, field) })
	}
	return row, sync
}

// Settle makes a document of the table ready to be stored, once rows have been merged into it. It gets its arrays, and
// stays for as long as any of its rows needs it.
func (t *Table) Settle(document *bsondoc.Row, now time.Time) {
	t = t.Root()
	if Expired(document, now) {
		document.Tidy(nil, now)
		return
	}
	document.Tidy(t.Arrays, now)
	if !document.IsBlank() && !document.IsTombstone() || len(t.Arrays) == 0 && !document.PurgeAt.IsZero() {
		return
	}
	purgeAt, hasOrphans := later(document.PurgeAt, t.HorizonAfter(document.Latest().Time(), now)), false
	for row := range document.Descendants {
		hasOrphans = hasOrphans || !row.IsTombstone()
	}
	switch {
	case !hasOrphans:
		document.PurgeAt = purgeAt
	case !t.TTL.Expires():
		document.PurgeAt = time.Time{}
	case t.TTL.Uniform() && document.IsBlank():
		// The parent may have expired. If it is only late, it will not outlive this.
		document.PurgeAt = now.Add(t.TTL.Lifetime)
	default:
		document.PurgeAt = purgeAt
	}
}

// AwaitsRoot reports whether the copy of an embedded row has to wait until its document's own row is there. That may
// have expired, and if it comes back the embedded rows are read again.
func (t *Table) AwaitsRoot(document *bsondoc.Row, now time.Time) bool {
	return t.Embedding != nil && t.Root().TTL.Expires() && (!document.Live() || Expired(document, now))
}
