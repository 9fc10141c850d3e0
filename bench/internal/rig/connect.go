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
		if err := sleep(ctx, 200*time.Millisecond); err != nil {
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

// failure returns the error of a connector or a task that has failed.
func (k *kafka) failure(ctx context.Context) error {
	type state struct{ State, Trace string }
	var connectors map[string]struct {
		Status struct {
			Connector state
			Tasks     []state
		}
	}
	answer, err := k.call(ctx, http.MethodGet, "/connectors?expand=status", nil)
	if err == nil {
		err = json.Unmarshal(answer, &connectors)
	}
	for name, c := range connectors {
		for _, s := range append(c.Status.Tasks, c.Status.Connector) {
			if s.State == "FAILED" {
				return fmt.Errorf("the %s connector failed: %s", name, s.Trace[:min(len(s.Trace), errorTail)])
			}
		}
	}
	return err
}
