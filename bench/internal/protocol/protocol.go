// Package protocol is what the harness and a subject's process say to each other, in JSON.
package protocol

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"runtime/pprof"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
)

// Job names what a subject does.
type Job string

// The jobs. A subject does some of them.
const (
	Read  Job = "read"
	DAO   Job = "dao"
	Order Job = "order"
	Group Job = "group"
	Wire  Job = "wire"

	Log Job = "log"
	// Mirror applies the changes, and Backfill copies the rows that are there too.
	Mirror   Job = "mirror"
	Backfill Job = "backfill"
	Verify   Job = "verify"
	// Prepare is a mirror's first start, which makes its collections.
	Prepare Job = "prepare"
)

// Lifetime is that of every log's documents.
const Lifetime = 24 * time.Hour

// spanbeam's documented defaults. A live run fails if no window begins where Window puts one.
const (
	Heartbeat = time.Second
	Window    = 2 * time.Minute
	// AuditRate is in rows a second.
	AuditRate = 200
)

// Task is one run.
type Task struct {
	Job                    Job
	Addr, Database, Stream string
	// End is zero in a live run, which is over after Expect changes or an interrupt.
	Start, End time.Time
	Expect     int
	Lanes      int
	// Tokens are given only to the Wire job, which cannot decode them for itself.
	Tokens []string

	Tables            []string
	MongoURI, MongoDB string
	// JobFile is all that spanbeam is told of a job that uses MongoDB.
	JobFile string
	// Profile is a file for a CPU profile.
	Profile string
}

// Result is what a subject saw.
type Result struct {
	Tally tally.Tally
	// Differences are the rows that a Verify job found wrong.
	Differences int64
	// Latencies run from commit to emit, in order of arrival. Only a live run has them.
	Latencies []time.Duration
	// Elapsed replaces the process's own time, for a job that times only a part of its work.
	Elapsed time.Duration
	Peak    int64
}

// Runner does a job.
type Runner func(context.Context, Task) (Result, error)

// Main does the task in the program's last argument, and prints its result.
func Main(jobs map[Job]Runner) {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	if err := run(jobs); err != nil {
		log.New(os.Stderr, "", 0).Fatal(err)
	}
}

func run(jobs map[Job]Runner) error {
	var task Task
	if err := json.Unmarshal([]byte(os.Args[len(os.Args)-1]), &task); err != nil {
		return err
	}
	if jobs[task.Job] == nil {
		return fmt.Errorf("no job %q", task.Job)
	}
	if task.Profile != "" {
		file, err := os.Create(task.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	result, err := jobs[task.Job](ctx, task)
	if err != nil {
		return err
	}
	if result.Peak, err = proc.Peak(os.Getpid()); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}
