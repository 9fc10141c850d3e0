package scaffold

import (
	"fmt"
	"slices"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
)

// addLifetimes has documents expire when a row deletion policy would let Spanner delete their rows.
func (d *draft) addLifetimes() {
	ttl := &d.Sink.Layout.TTL
	for _, table := range d.tables {
		policy := d.details[table.Name]
		rule := documents.Rule{
			Table: table.Name, ExpiryColumn: d.Shape.NameOf(table.Name, policy.DeletionColumn),
			Lifetime: policy.DeletionAfter, IfNull: ttl.Lifetime,
		}
		leaveOut := func(format string, arguments ...any) {
			d.ttlNotes = append(d.ttlNotes, fmt.Sprintf("The row deletion policy of %s has no rule here: %s.",
				table.Name, fmt.Sprintf(format, arguments...)))
		}
		switch {
		case policy.DeletionColumn == "" || policy.DeletionAfter == documents.Forever:
		case d.pathOf([]changestreams.Table{table}, policy.DeletionColumn) == "":
			leaveOut("its column %s is not stored", policy.DeletionColumn)
		case d.isEmbedded(table.Name):
			leaveOut("its rows are embedded, and go when Spanner deletes them")
		case ttl.Pattern == documents.PatternCreatedAt:
			leaveOut("the created-at style has none")
		case d.IsMirror() && !d.stream.CaptureType.WholeRows():
			leaveOut("a mirror whose rows expire needs whole rows. To add %q, first run %s", rule.String(),
				d.stream.Alter("value_capture_type", string(changestreams.NewRow)))
		default:
			ttl.Rules = append(slices.Clip(ttl.Rules), rule)
		}
	}
}

func (d *draft) writeLifetimes(f *File) {
	ttl := d.Sink.Layout.TTL
	lifetime := documents.FormatLifetime(ttl.Lifetime)
	f.Line("")
	if len(ttl.Rules) == 0 {
		f.Comment("How long a document is kept after its commit, such as 30d.")
		f.Line("ttl: %s", lifetime)
	} else {
		f.Comment("When documents expire: by the first rule that matches, or else the last line. " +
			"A row deletion policy becomes a rule on its column.")
		f.Line("ttl:")
		for _, rule := range ttl.Rules {
			f.Line("  - %s", Quote(rule.String()))
		}
		f.Line("  - %s", lifetime)
	}
	for _, note := range d.ttlNotes {
		f.Comment("%s", note)
	}
}
