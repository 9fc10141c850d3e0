//go:build linux

package flinktest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Job is a job as the JobManager shows it.
type Job struct {
	ID          string `json:"jid"`
	Name, State string
}

// Jobs returns all that the cluster knows, ended or not.
func (c *Cluster) Jobs(ctx context.Context) ([]Job, error) {
	var overview struct{ Jobs []Job }
	err := c.get(ctx, "/jobs/overview", &overview)
	return overview.Jobs, err
}

// Cancel does what flink cancel does.
func (c *Cluster) Cancel(ctx context.Context, job Job) error {
	return c.request(ctx, http.MethodPatch, "/jobs/"+job.ID, "", &struct{}{})
}

// StopJob does what flink stop does, and does not wait.
func (c *Cluster) StopJob(ctx context.Context, job Job, drain bool) error {
	body := fmt.Sprintf(`{"drain": %t, "targetDirectory": %q}`, drain, "file://"+c.folder+"/savepoints")
	return c.request(ctx, http.MethodPost, "/jobs/"+job.ID+"/stop", body, &struct{}{})
}

// Placements returns, for each vertex whose name has the text, the subtasks that have received an element.
func (c *Cluster) Placements(ctx context.Context, job Job, text string) (subtasks []int, err error) {
	var graph struct{ Vertices []struct{ ID, Name string } }
	if err := c.get(ctx, "/jobs/"+job.ID, &graph); err != nil {
		return nil, err
	}
	for _, vertex := range graph.Vertices {
		if !strings.Contains(vertex.Name, text) {
			continue
		}
		var details struct {
			Subtasks []struct {
				Subtask int
				Metrics struct {
					Received int `json:"read-records"`
				}
			}
		}
		if err := c.get(ctx, "/jobs/"+job.ID+"/vertices/"+vertex.ID, &details); err != nil {
			return nil, err
		}
		for _, subtask := range details.Subtasks {
			if subtask.Metrics.Received > 0 {
				subtasks = append(subtasks, subtask.Subtask)
			}
		}
	}
	return subtasks, nil
}

func (c *Cluster) get(ctx context.Context, path string, answer any) error {
	return c.request(ctx, http.MethodGet, path, "", answer)
}

func (c *Cluster) request(ctx context.Context, method, path, body string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.REST+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	} else if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s %s: %s: %.500s", method, path, response.Status, text)
	}
	return json.Unmarshal(text, answer)
}
