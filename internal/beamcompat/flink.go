package beamcompat

import (
	"context"
	"encoding/binary"
	"maps"
	"strconv"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"
	"github.com/twmb/murmur3"
	"google.golang.org/protobuf/types/known/structpb"
)

// OnFlink reports whether a DoFn with this context is run by Flink, which gives its bundles plain numbers.
func OnFlink(ctx context.Context) bool {
	_, err := strconv.ParseUint(metrics.GetBundleID(ctx), 10, 64)
	return err == nil
}

// bundleMilliseconds is how long Flink keeps a bundle open. Watermarks pass only between bundles.
const bundleMilliseconds = 100

// adaptToFlink sends the options that the Go SDK has no flags for.
func adaptToFlink(request *jobpb.PrepareJobRequest) {
	options := request.GetPipelineOptions().GetFields()
	// Only under this option does Flink close bundles by time.
	options["beam:option:streaming:v1"] = structpb.NewBoolValue(true)
	options["beam:option:max_bundle_time_mills:v1"] = structpb.NewStringValue(strconv.Itoa(bundleMilliseconds))
	name := request.GetJobName()
	if ours := jobNames(request.GetPipeline()); strings.HasPrefix(name, "go-job-") {
		name = strings.Join(append([]string{"spanbeam"}, ours...), " ")
	}
	options["beam:option:job_name:v1"] = structpb.NewStringValue(name)
	if isEndless(request.GetPipeline()) && !jobopts.IsLoopback() {
		keepImpulseOpen(options)
	}
	hideRows(request.GetPipeline().GetComponents().GetCoders())
}

// hideRows puts a length before every row, so that Flink does not parse it. A user's own struct that holds a change
// would otherwise fail at its first shuffle.
func hideRows(coders map[string]*pipepb.Coder) {
	for id, coder := range maps.Clone(coders) {
		if coder.GetSpec().GetUrn() == "beam:coder:row:v1" {
			coders[id+"_row"] = coder
			coders[id] = &pipepb.Coder{
				Spec:              &pipepb.FunctionSpec{Urn: "beam:coder:length_prefix:v1"},
				ComponentCoderIds: []string{id + "_row"},
			}
		}
	}
}

// keyGroups is Flink's default for a parallelism of up to 85. Each subtask has an equal run of them.
const keyGroups = 128

// Spread returns a variant of a lane's element that Flink places at the lane's own share of the subtasks. By chance,
// four lanes would get four subtasks one time in ten. Variant must return other bytes for each number.
func Spread(lane, lanes int, variant func(int) []byte) []byte {
	wanted := (2*lane + 1) * keyGroups / (2 * lanes)
	for n := 0; ; n++ {
		if element := variant(n); keyGroup(element) == wanted {
			return element
		}
	}
}

// keyGroup hashes an element as Beam does for a key, and then as Flink does.
func keyGroup(element []byte) int {
	key, _ := murmur3.Sum128(append(binary.AppendUvarint(nil, uint64(len(element))), element...))
	hash := int64(int32(murmur3.Sum32(binary.LittleEndian.AppendUint32(nil, uint32(key)))))
	return int(max(hash, -hash) % keyGroups)
}
