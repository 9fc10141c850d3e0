package pipelines

import (
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestAProgramsOwnSpellingsAreUnderstood(t *testing.T) {
	beam.Init()
	spanner := testenv.Must(streamtest.Start(streamtest.Config{}))
	t.Cleanup(spanner.Close)
	key := cs.Col("Id", cs.Int64(1))
	start := spanner.Commit(cs.Build(cs.Insert, "T").Key(key).Record())
	end := spanner.Commit(cs.Build(cs.Delete, "T").Key(key).Record())
	job := Job{
		Database: spanner.Database(), Stream: spanner.Stream(), Emulator: spanner.Addr(), Runner: "direct",
		Start: Time{At: start}, End: Time{At: end}, ExcludeModTypes: []cs.ModType{"delete"},
	}
	var out testenv.Buffer
	testenv.Check(t, job.Tail(t.Context(), &out, Tail{Format: "TEXT"}))
	printed := out.String()
	if strings.Count(printed, "\n") != 1 || !strings.Contains(printed, "INSERT") || strings.HasPrefix(printed, "{") {
		t.Errorf("want the insert alone, as text:\n%s", printed)
	}
}
