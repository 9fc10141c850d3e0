package reconcile

import (
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Table is a job's record of one table: what was applied to its documents, and what is still to be done.
// It is a stored format.
type Table struct {
	Job  string `bson:"job"`
	Name string `bson:"table"`
	// Epoch is that of the run which last planned for the table. An older run may not change the record.
	Epoch int64 `bson:"runEpoch"`
	// Revision rises with each plan, so that of two that race only one is saved. It is 0 in a record that is not
	// stored.
	Revision int64   `bson:"revision"`
	Applied  Applied `bson:"applied"`
	// Copy is the last one begun, if any.
	Copy *backfill.Copy `bson:"copy"`
	// Rewrite is nil once it is done.
	Rewrite *Rewrite `bson:"rewrite"`
	Audit   Audit    `bson:"audit"`

	// Mark is set, and nothing else but the names, if the record is in format 1.
	Mark *Mark `bson:"-"`
}

// State is how a job stands to a table.
type State string

// The states.
const (
	// Followed means that its changes are stored.
	Followed State = "followed"
	// Ignored means that the job has never kept it.
	Ignored State = "ignored"
	// Stale means that the job kept it, and no longer chooses it.
	Stale State = "stale"
	// Unwatched means that the job kept it, and the stream no longer watches it.
	Unwatched State = "unwatched"
	// Dropped means that the job kept it, and Spanner no longer has it.
	Dropped State = "dropped"
)

// Applied is what a table's documents were made from, and how.
type Applied struct {
	State State `bson:"state"`
	// Seen has every column that the table was ever seen to have. Settings may name one that is gone.
	Seen []string `bson:"seen"`

	Collection string `bson:"collection"`
	// UUID is the collection's. It differs once the collection has been dropped and made again.
	UUID string `bson:"uuid"`
	// Keys and Values are the columns that are stored.
	Keys   []Column `bson:"keys"`
	Values []Column `bson:"values"`
	// Inputs are read for expressions, and not stored.
	Inputs []Column `bson:"inputs,omitempty"`
	// Embedding says where in the collection's documents the rows are, if they have none of their own. Descending and
	// NullsLast are set with it, since they order the rows.
	Embedding  string `bson:"embedding,omitempty"`
	Descending []bool `bson:"descending,omitempty"`
	NullsLast  []bool `bson:"nullsLast,omitempty"`
	// Arrays lists the fields that hold embedded rows, at any depth.
	Arrays string `bson:"arrays,omitempty"`
	// Unmasked has the columns that are masked now, and whose plain values documents may still hold.
	Unmasked []Column `bson:"unmasked,omitempty"`
	// Former has the columns that documents may still hold, and should not, each under every name that it had.
	Former []Column `bson:"former"`
	// Form is all else that shapes a document, and Stream what the stream leaves out.
	Form   string `bson:"form"`
	Stream string `bson:"stream"`
	// TTL is that of new documents. Mixed says that stored ones may have had another.
	TTL      string `bson:"ttl"`
	MixedTTL bool   `bson:"mixedTTL"`

	// ModTypes are the kinds of change that are stored. LeftOff has, for each that was once, since when it is not.
	ModTypes []changestreams.ModType             `bson:"modTypes"`
	LeftOff  map[changestreams.ModType]time.Time `bson:"leftOff"`
	// Since is when the job first followed the table, and Gaps how many of its gaps have been dealt with.
	Since time.Time `bson:"since"`
	Gaps  int       `bson:"gaps"`
	// Unfilled says that a mirror lacks rows which only a backfill can bring, and that the job had none.
	Unfilled bool `bson:"unfilled"`
}

// Column is a column as it is stored.
type Column struct {
	Name string             `bson:"name"`
	Type changestreams.Type `bson:"type"`
	// Field is the name that it has in documents.
	Field string `bson:"field"`
	// Mask is the column's, if it has one. That of a hash tells the key too.
	Mask string `bson:"mask,omitempty"`
	// Expression is set if this is a computed field, and no column.
	Expression string `bson:"expression,omitempty"`
}

// Schema returns the table as it is to be read.
func (t Table) Schema() changestreams.Table {
	table := changestreams.Table{Name: t.Name, Descending: t.Applied.Descending, NullsLast: t.Applied.NullsLast}
	for _, c := range t.Applied.Keys {
		table.Keys = append(table.Keys, changestreams.ColumnType{Name: c.Name, Type: c.Type, IsPrimaryKey: true})
	}
	for _, c := range slices.Concat(t.Applied.Values, t.Applied.Inputs) {
		if c.Expression == "" {
			table.Values = append(table.Values, changestreams.ColumnType{Name: c.Name, Type: c.Type})
		}
	}
	return table
}

// Rewrite is a pass over a table's stored documents, which needs nothing from Spanner.
type Rewrite struct {
	// ID is shared by the tables of one plan, whose documents one pass over a collection rewrites together.
	ID        int64     `bson:"id"`
	NotBefore time.Time `bson:"notBefore"`
	// Restamp gives the documents today's expiry.
	Restamp bool `bson:"restamp"`
	// Remove are the fields that they lose.
	Remove []string `bson:"remove"`
	// Mask are the columns whose values get the job's mask. A mirror's document with one in its _id is removed.
	Mask []Column `bson:"mask,omitempty"`
	// Tidy gives a mirror's documents just the arrays of embedded rows that they have today.
	Tidy bool `bson:"tidy,omitempty"`
	// Hide hides a mirror's rows, since their table was dropped.
	Hide bool `bson:"hide"`
	// After is the last _id that is done, in a document of its own.
	After []byte `bson:"after"`
}

func (r Rewrite) hasWork() bool { return r.Restamp || r.Tidy || len(r.Remove)+len(r.Mask) > 0 }

// Mark is a table's record in format 1, which knew only how far its backfill had come.
type Mark struct {
	// Columns are the names under which rows were stored. A table that the job had left out has none.
	Columns []string
	Range   backfill.Range
}

// Reshape gives a change that was shaped by earlier settings, as a dead letter's was, the job's present shape.
// It returns false if the job no longer keeps the change.
func (t Table) Reshape(job settings.Job, c changestreams.Change) (changestreams.Change, bool) {
	if !job.Shape.KeepsTable(c.Table) || !job.Shape.KeepsModType(c.ModType) {
		return c, false
	}
	current := fieldsOf(t.Applied.Values)
	for _, column := range slices.Concat(c.New, c.Old) {
		name := column.Name
		if at := slices.Index(fieldsOf(t.Applied.Former), name); at >= 0 {
			name = t.Applied.Former[at].Name
		}
		field := job.Shape.NameOf(c.Table, name)
		switch unknown := !slices.Contains(current, field) && t.Applied.State == Followed; {
		case slices.Contains(current, column.Name):
		case !job.Shape.KeepsColumn(c.Table, name), unknown && job.IsMirror() && !job.HasSteps:
			c = c.Drop(column.Name)
		default:
			c = c.Rename(column.Name, field)
		}
	}
	return c, true
}
