package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const workerPoll = 200 * time.Millisecond

// connectors are named as their files of settings are. The source's name also begins its topics' names.
var connectors = []string{"source", "sink"}

// workerClient goes through no proxy.
var workerClient = &http.Client{Transport: &http.Transport{}}

// call makes a request of the Connect worker's REST interface.
func (k *kafka) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+k.Worker+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := workerClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func (k *kafka) awaitWorker(ctx context.Context) error {
	for {
		if _, err := k.call(ctx, http.MethodGet, "/health", nil); err == nil {
			return nil
		}
		if _, _, err := k.usage(); err != nil {
			return err
		}
		if err := sleep(ctx, workerPoll); err != nil {
			return err
		}
	}
}

// addConnector makes a connector from the settings of its own file, and those of the job's.
func (k *kafka) addConnector(ctx context.Context, name, job string) error {
	config := map[string]string{}
	for _, file := range []string{name, job + "-" + name} {
		text, err := k.render(file + ".properties")
		if err != nil {
			return err
		}
		for line := range strings.Lines(text) {
			if key, value, isSetting := strings.Cut(line, "="); isSetting && !strings.HasPrefix(key, "#") {
				config[key] = strings.TrimSpace(value)
			}
		}
	}
	body, err := json.Marshal(config)
	if err == nil {
		_, err = k.call(ctx, http.MethodPut, "/connectors/"+name+"/config", body)
	}
	return err
}

// turn asks the connectors to pause or resume, and waits until they and their tasks are in the state that follows.
func (k *kafka) turn(ctx context.Context, request, state string) error {
	for _, name := range connectors {
		if _, err := k.call(ctx, http.MethodPut, "/connectors/"+name+"/"+request, nil); err != nil {
			return err
		}
	}
	for {
		states, err := k.states(ctx)
		if err != nil || len(states) == 1 && states[state] {
			return err
		}
		if err := sleep(ctx, workerPoll); err != nil {
			return err
		}
	}
}

func (k *kafka) pause(ctx context.Context) error  { return k.turn(ctx, "pause", "PAUSED") }
func (k *kafka) resume(ctx context.Context) error { return k.turn(ctx, "resume", "RUNNING") }

// failure returns the error of a connector or a task that has failed.
func (k *kafka) failure(ctx context.Context) error {
	_, err := k.states(ctx)
	return err
}

// states returns those that any connector or task is in, unless one has failed.
func (k *kafka) states(ctx context.Context) (map[string]bool, error) {
	type state struct{ State, Trace string }
	var all map[string]struct {
		Status struct {
			Connector state
			Tasks     []state
		}
	}
	answer, err := k.call(ctx, http.MethodGet, "/connectors?expand=status", nil)
	if err == nil {
		err = json.Unmarshal(answer, &all)
	}
	states := map[string]bool{}
	for name, c := range all {
		for _, s := range append(c.Status.Tasks, c.Status.Connector) {
			if s.State == "FAILED" {
				return nil, fmt.Errorf("the %s connector failed: %s", name, s.Trace[:min(len(s.Trace), errorTail)])
			}
			states[s.State] = true
		}
	}
	return states, err
}
