package rig

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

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

func (r *Rig) run(ctx context.Context, program Program, task protocol.Task) (outcome, error) {
	launched, err := r.launch(ctx, program, task)
	if err != nil {
		return outcome{}, err
	}
	return launched.finish()
}

func (r *Rig) launch(ctx context.Context, program Program, task protocol.Task) (running, error) {
	if program == Java {
		return r.java.launch(ctx, task)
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
		if program == OursCommand || program == PeerCommand {
			o, err = tallyLines(p, began)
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
		run := append([]string{
			"run", "--database", task.Database,
			"--mongo-uri", task.MongoURI, "--mongo-db", task.MongoDB, "--name", task.Name,
		}, span...)
		if task.Job == protocol.Mirror {
			return append(run, "--mode", "mirror", "--no-backfill"), nil
		}
		return append(run, "--ttl", protocol.Lifetime.String()), nil
	default:
		encoded, err := json.Marshal(task)
		return []string{string(encoded)}, err
	}
}

// tallyLines reads the records that a command prints.
func tallyLines(p *process, began time.Time) (o outcome, err error) {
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
