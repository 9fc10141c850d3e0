package integration

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// jobStatus is what status --json prints for a job.
type jobStatus struct {
	Job         string
	Position    time.Time
	DeadLetters int `json:"dead_letters"`
	Backfill    []backfillStatus
}

type backfillStatus struct {
	Table string
	Rows  int
	Done  bool
}

// askStatus is for a command line that has one job. It fails before that job has started.
func askStatus(t *testing.T, command [][]string) (status jobStatus, err error) {
	asked := startProgram(t, "status", append(command, []string{"--json"})...)
	if asked.wait() != 0 {
		return status, errors.New(asked.stderr.String())
	}
	err = json.Unmarshal([]byte(asked.stdout.String()), &status)
	return status, err
}

// backfillIs is a condition on what status says of the backfill.
func backfillIs(t *testing.T, command [][]string, wanted func([]backfillStatus) bool) func() error {
	return func() error {
		// Each look starts a process, which must not starve the job.
		time.Sleep(250 * time.Millisecond)
		status, err := askStatus(t, command)
		return cmp.Or(err, testenv.Unless(wanted(status.Backfill), "the backfill is at %+v", status.Backfill))
	}
}

// backfilled is a condition: that every table is done.
func backfilled(t *testing.T, command [][]string) func() error {
	return backfillIs(t, command, func(tables []backfillStatus) bool {
		return len(tables) > 0 && !slices.ContainsFunc(tables, func(b backfillStatus) bool { return !b.Done })
	})
}
