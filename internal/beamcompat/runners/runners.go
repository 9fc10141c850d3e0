// Package runners links the runners that a ready job can use, and knows what each needs of Beam's flags.
package runners

import (
	"cmp"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/dataflow"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/direct" //nolint:staticcheck // users name it
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/flink"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
)

const (
	dataflowLanes          = 4
	dataflowLanesPerWorker = 2
	maxChosenLanes         = 32
	jobServerTimeout       = 5 * time.Second
)

// The runners' names.
const (
	Prism    = "prism"
	Direct   = "direct"
	Flink    = "flink"
	Dataflow = "dataflow"
)

// Runner is a runner with the values of Beam's flags for one job.
type Runner struct {
	Name  string
	Flags map[string][]string
}

// Flag returns the value of one of Beam's flags: the job's, or else the process's.
func (r Runner) Flag(name string) string {
	if values := r.Flags[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	beamcompat.FlagLock.Lock()
	defer beamcompat.FlagLock.Unlock()
	return flag.Lookup(name).Value.String()
}

func (r Runner) number(name string) int {
	n, _ := strconv.Atoi(r.Flag(name))
	return n
}

// IsLocal reports whether the workers are in this process, where a stop, held secrets and metrics reach them.
func (r Runner) IsLocal() bool {
	environment := r.Flag("environment_type")
	return r.Name == Direct || r.Name != Dataflow && strings.EqualFold(environment, "loopback") ||
		r.Name == Prism && r.Flag("endpoint") == "" && environment == ""
}

// Lanes is the default number of lanes. It follows from flags alone, since a job can be updated in place only with the
// same lanes.
func (r Runner) Lanes() int {
	workers := max(r.number("max_num_workers"), r.number("num_workers"))
	switch {
	case r.Name == Dataflow && workers > 0:
		return min(workers*dataflowLanesPerWorker, maxChosenLanes)
	case r.Name == Dataflow:
		return dataflowLanes
	case r.Name == Flink:
		return min(max(r.number("parallelism"), 1), maxChosenLanes)
	default:
		return 1
	}
}

// MissingFlag returns a flag that the runner needs and lacks, or "".
func (r Runner) MissingFlag() string {
	needs := map[string][]string{Flink: {"endpoint"}, Dataflow: {"project", "region", "staging_location"}}
	for _, name := range needs[r.Name] {
		if r.Flag(name) == "" {
			return name
		}
	}
	return ""
}

// WorkersCanRun reports whether the workers can run this program, if it was built for that system.
func (r Runner) WorkersCanRun(goos, goarch string) bool {
	return r.IsLocal() || r.Flag("worker_binary") != "" ||
		goos == "linux" && (goarch == r.WorkerArchitecture() || r.Name != Dataflow)
}

// ReachJobServer fails within seconds, where Beam would wait for minutes without a word.
func (r Runner) ReachJobServer() error {
	if r.Name == Dataflow || r.Name == Direct || r.Flag("endpoint") == "" {
		return nil
	}
	connection, err := net.DialTimeout("tcp", r.Flag("endpoint"), jobServerTimeout)
	if err != nil {
		return fmt.Errorf("cannot reach the job server at its endpoint: %w", err)
	}
	return connection.Close()
}

// SetFlags gives Beam the job's flags, which it takes only from the process's. It also fills in those whose own
// defaults do not suit an installed program.
func (r Runner) SetFlags(job settings.Job) (err error) {
	local, workers := r.IsLocal(), cmp.Or(r.number("num_workers"), r.startingWorkers(job.Read.Lanes))
	beamcompat.FlagLock.Lock()
	defer beamcompat.FlagLock.Unlock()
	for name, values := range r.Flags {
		for _, value := range values {
			if err := flag.Set(name, value); err != nil {
				return fmt.Errorf("%s %q: %w", name, value, err)
			}
		}
	}
	// Under one name, Dataflow refuses a second copy of a job, and an update finds the first.
	if r.Name == Dataflow && *jobopts.JobName == "" && !job.OneOff {
		*jobopts.JobName = dataflowName(job)
	}
	if r.Name == Dataflow {
		if err := flag.Set("num_workers", strconv.Itoa(workers)); err != nil {
			return err
		}
	}
	// Beam would compile a worker, which takes Go and our source code.
	if !local && *jobopts.WorkerBinary == "" {
		*jobopts.WorkerBinary, err = os.Executable()
	}
	return err
}

// beamFlags are those that were registered when Beam's packages had been initialized, and not the program's own.
var beamFlags = func() (flags []*flag.Flag) {
	flag.VisitAll(func(f *flag.Flag) { flags = append(flags, f) })
	return flags
}()

// Flags returns Beam's flags.
func Flags() []*flag.Flag { return beamFlags }
