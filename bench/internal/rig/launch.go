package rig

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
)

// outcome is what a subject saw, and what it cost.
type outcome struct {
	protocol.Result
	cpu, wall, firstOutput time.Duration
}

// running is a task under way.
type running struct {
	*process
	finish func() (outcome, error)
}

func (r *Rig) run(ctx context.Context, subject Subject, task protocol.Task) (outcome, error) {
	launched, err := r.launch(ctx, subject, task)
	if err != nil {
		return outcome{}, err
	}
	return launched.finish()
}

func (r *Rig) launch(ctx context.Context, subject Subject, task protocol.Task) (_ running, err error) {
	program := subject.Program
	if program == Java {
		return r.java.launch(ctx, task)
	}
	if program.isOurs() && subject.usesMongo() {
		if task.JobFile, err = r.writeJobFile(task, subject.Settings); err != nil {
			return running{}, err
		}
	}
	arguments, err := argumentsOf(program, task)
	if err != nil {
		return running{}, err
	}
	began := time.Now()
	p, err := start(ctx, task.Addr, binary(program), arguments...)
	if err != nil {
		return running{}, err
	}
	return running{p, func() (o outcome, err error) {
		defer p.stop()
		if program.isCommand() {
			o, err = followCommand(p, began)
		} else {
			o.Result, err = receive[protocol.Result](ctx, p)
		}
		if err != nil {
			return o, err
		}
		if err := p.wait(); err != nil {
			return o, err
		}
		o.wall, o.cpu = time.Since(began), p.command.ProcessState.UserTime()+p.command.ProcessState.SystemTime()
		return o, nil
	}}, nil
}

func argumentsOf(program Program, task protocol.Task) ([]string, error) {
	span := []string{
		"--stream", task.Stream,
		"--start", task.Start.Format(time.RFC3339Nano), "--end", task.End.Format(time.RFC3339Nano),
	}
	switch {
	case program == PeerCommand:
		path := strings.Split(task.Database, "/")
		return append(span, "--project", path[1], "--instance", path[3], "--database", path[5], "--format", "json"), nil
	case program == OursCommand && task.Job == protocol.Read:
		return append([]string{"tail", "--database", task.Database}, span...), nil
	case program == OursCommand:
		return []string{"run", "--config", task.JobFile}, nil
	default:
		encoded, err := json.Marshal(task)
		return []string{string(encoded)}, err
	}
}

// followCommand tallies the records that a command prints, until it ends.
func followCommand(p *process, began time.Time) (o outcome, err error) {
	peak := proc.WatchPeak(p.pid())
	defer func() { o.Peak = peak() }()
	for {
		line, err := p.output.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return o, nil
		}
		if o.firstOutput == 0 {
			o.firstOutput = time.Since(began)
		}
		if err == nil {
			err = o.Tally.AddJSON(line)
		}
		if err != nil {
			return o, err
		}
	}
}
