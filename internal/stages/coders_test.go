package stages

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// fill gives every field a value of its own, so that a field which a coder drops is missed.
func fill(v reflect.Value, n *int) {
	*n++
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(noon.Add(time.Duration(*n))))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, n)
		}
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		if v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		}
		for i := range v.Len() {
			fill(v.Index(i), n)
		}
	case v.Kind() == reflect.String:
		v.SetString(fmt.Sprint("é", *n))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(*n).Convert(v.Type()))
	}
}

func wantCarried[T any](t *testing.T) {
	t.Helper()
	var full T
	fill(reflect.ValueOf(&full).Elem(), new(0))
	testenv.Equal(t, decode[T](encode(full)), full)
}

func TestCodersCarryEveryField(t *testing.T) {
	wantCarried[changestreams.Change](t)
	wantCarried[changestreams.DataChangeRecord](t)
	wantCarried[documents.DeadLetter](t)
	wantCarried[Transaction](t)
	wantCarried[Link](t)
	wantCarried[beamcompat.Restriction](t)
	wantCarried[encodedBatch](t)
	wantCarried[laneProgress](t)
	wantCarried[laneReports](t)
	wantCarried[streamProgress](t)
	wantCarried[waitingCommits](t)
	wantCarried[passedCommit](t)
}

func TestNothingOfOursCrossesAStageAsARow(t *testing.T) {
	p, s := beam.NewPipelineWithRoot()
	job := settings.Job{Read: settings.Read{Lanes: 2}}
	job.Sink.Layout.Mode = documents.Mirror
	testenv.Must(Replicate(s, job, nil))
	stream := Read(s, job)
	OrderByKey(s, stream, []beam.PCollection{Changes(s, stream.Lanes()[0])})
	GroupTransactions(s, stream, stream.Lanes(), false)

	edges, _, err := p.Build()
	testenv.Check(t, err)
	model := testenv.Must(graphx.Marshal(edges, &graphx.Options{Environment: &pipepb.Environment{}})).GetComponents()
	for id, coder := range model.GetCoders() {
		if coder.GetSpec().GetUrn() == "beam:coder:row:v1" {
			t.Errorf("a type has no coder: %v",
				testenv.Must(graphx.NewCoderUnmarshaller(model.GetCoders()).Coder(id)).T)
		}
	}
}
