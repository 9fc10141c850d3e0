package runners

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	df "google.golang.org/api/dataflow/v1b3"
	"google.golang.org/api/option"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

type answer struct {
	status int
	body   string
}

func inState(state string) answer {
	return answer{http.StatusOK, `{"currentState": "JOB_STATE_` + state + `"}`}
}

// scripted is a Dataflow that gives these answers in turn, and expects to be asked for each.
func scripted(t *testing.T, flags map[string][]string, answers ...answer) dataflow {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(answers[0].status)
		fmt.Fprint(w, answers[0].body)
		answers = answers[1:]
	}))
	t.Cleanup(func() {
		server.Close()
		testenv.Equal(t, len(answers), 0)
	})
	client, err := df.NewService(t.Context(), option.WithEndpoint(server.URL), option.WithHTTPClient(server.Client()))
	testenv.Check(t, err)
	flags["project"], flags["region"] = []string{"p"}, []string{"r"}
	return dataflow{jobs: client.Projects.Locations.Jobs, runner: Runner{Name: Dataflow, Flags: flags}}
}

type submitted struct{ beam.PipelineResult }

func (submitted) JobID() string { return "id1" }

func TestAFailedPollDoesNotEndTheWait(t *testing.T) {
	follow := func(beamSaid string, answers ...answer) error {
		_, err := scripted(t, map[string][]string{}, answers...).run(t.Context(),
			func() (beam.PipelineResult, error) { return submitted{}, errors.New(beamSaid) })
		return err
	}
	const lost = "failed to get job"
	testenv.Check(t, follow(lost, answer{http.StatusServiceUnavailable, "{}"}, inState("RUNNING"), inState("DRAINED")))
	testenv.WantError(t, follow(lost, inState("FAILED")), "id1 failed")
	testenv.WantError(t, follow(lost, answer{http.StatusForbidden, "{}"}), "may be running")
	testenv.WantError(t, follow("Job id1 failed"), "id1 failed")
}

func TestAnAsyncSubmitIsNotTakenForAnUpdate(t *testing.T) {
	launch := func(name, update string, answers ...answer) error {
		flags := map[string][]string{"async": {"true"}, "job_name": {name}, "update": {update}}
		_, err := scripted(t, flags, answers...).run(t.Context(),
			func() (beam.PipelineResult, error) { return submitted{}, nil })
		return err
	}
	pages := []answer{
		{http.StatusOK, `{"jobs": [{"name": "other"}], "nextPageToken": "more"}`},
		{http.StatusOK, `{"jobs": [{"name": "shop", "id": "id0"}]}`},
	}
	testenv.WantError(t, launch("shop", "false", pages...), "running already, as id0")
	testenv.Check(t, launch("new", "false", pages...), launch("shop", "true"))
}
