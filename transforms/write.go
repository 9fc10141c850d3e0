package transforms

import (
	"errors"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/stages"
)

// Written is the output of a sink, in the global window.
type Written struct {
	// Done has no elements. Its watermark passes a change once that is stored, which is what [Resumable] needs.
	Done beam.PCollection
	// DeadLetters is a PCollection<documents.DeadLetter> of what MongoDB can never
	// take. Each is also kept in the collection spanbeam_dead_letters, so it need not be consumed.
	DeadLetters beam.PCollection
}

// WriteMongo stores a PCollection<changestreams.Change>, and creates the
// collections, TTL indexes and views that it needs.
//
// The result is right whatever the order of the changes, and a change that comes
// again alters nothing. Transient errors are retried for as long as they last.
func WriteMongo(s beam.Scope, target Target, changes beam.PCollection, options ...WriteOption) (w Written) {
	d := settings.Apply(settings.NewDraft(Source{}, settings.Target(target)), options)
	must("WriteMongo", d.Target.Validate(), d.Sink.Validate())
	w.Done, w.DeadLetters = stages.Write(s, d.Finish(), changes)
	return w
}

// WriteDocuments stores a PCollection of your own structs, as the bson package
// marshals them, with the TTL handling of [WriteMongo]. It needs no Spanner.
//
// Each must have an _id, and replaces any document with that _id. Its lifetime
// counts from its event time, or from now if it has none. TTL rules see the
// collection as the table and top-level fields as columns.
func WriteDocuments(
	s beam.Scope, target Target, collection string, structs beam.PCollection, options ...WriteOption,
) (w Written) {
	d := settings.Apply(settings.NewDraft(Source{}, settings.Target(target)), options)
	if d.IsMirror() || d.Sink.Layout.Collection != "" || d.Sink.Layout.ExactTimestamps || d.Sink.Layout.Dates != "" {
		must("WriteDocuments", errors.New(
			"WithMode, WithCollection, WithDates and WithExactTimestamps are for changes, not for your own documents"))
	}
	d.Sink.OwnCollection = collection
	must("WriteDocuments", d.Target.Validate(), d.Sink.Validate(), bsondoc.ValidateCollection(collection))
	w.Done, w.DeadLetters = stages.WriteDocuments(s, d.Finish(), structs)
	return w
}
