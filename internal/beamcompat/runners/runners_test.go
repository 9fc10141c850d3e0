package runners

import (
	"regexp"
	"testing"

	"github.com/spanbeam/spanbeam/internal/settings"
)

func TestDataflowNames(t *testing.T) {
	name := func(jobName, secret, database string) string {
		target := settings.Target{URI: "projects/p/secrets/" + secret, Database: database}
		return dataflowName(settings.Job{Sink: settings.Sink{Job: jobName}, Target: target})
	}
	base := name("Shop_1", "s/versions/1", "db")
	if rotated := name("Shop_1", "s/versions/2", "db"); rotated != base {
		t.Errorf("a new password renames %s to %s, so --update would not find it", base, rotated)
	}
	seen := map[string]bool{}
	for _, other := range []string{base, name("shop-1", "s/versions/1", "db"), name("Shop_1", "t/versions/1", "db"),
		name("Shop_1", "s/versions/1", "db2"), name("1 größe!", "s", "")} {
		if seen[other] || !regexp.MustCompile(`^[a-z][-a-z0-9]*[a-z0-9]$`).MatchString(other) {
			t.Errorf("%s is taken, or no name for Dataflow", other)
		}
		seen[other] = true
	}
}

func TestWorkersGetOnlyAProgramThatTheyCanRun(t *testing.T) {
	for _, test := range []struct {
		runner       string
		goos, goarch string
		runs         bool
	}{
		{Dataflow, "linux", "amd64", true}, {Dataflow, "linux", "arm64", false}, {Dataflow, "darwin", "amd64", false},
		{Flink, "linux", "arm64", true}, {Flink, "windows", "amd64", false}, {Prism, "darwin", "arm64", true},
	} {
		if (Runner{Name: test.runner}).WorkersCanRun(test.goos, test.goarch) != test.runs {
			t.Errorf("%+v is not so", test)
		}
	}
}

func TestArmMachinesNeedAnArmProgram(t *testing.T) {
	arm := Runner{Name: Dataflow, Flags: map[string][]string{"worker_machine_type": {"c4a-standard-2"}}}
	if arm.WorkersCanRun("linux", "amd64") || !arm.WorkersCanRun("linux", "arm64") {
		t.Error("Arm workers would get the wrong program")
	}
}
