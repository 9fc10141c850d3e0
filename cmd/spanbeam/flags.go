package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spanbeam/spanbeam/pipelines"
)

// Keys that a command's help shows. It accepts the others too, so that one command can be swapped for another.
var (
	targetKeys = []string{"mongo-uri", "mongo-db", "name"}
	sourceKeys = []string{"database", "stream"}
)

// jobFlags are a flag for each key of a job, and --config.
type jobFlags struct {
	config string
	given  map[string][]string
}

// keyFlag collects a key's values, which are applied once the job file has been read.
type keyFlag struct {
	flags *jobFlags
	key   pipelines.Key
}

func (f keyFlag) Set(text string) error {
	f.flags.given[f.key.Name] = append(f.flags.given[f.key.Name], text)
	return nil
}

func (keyFlag) String() string { return "" }

// Type is what the help calls the value. It shows none for a bool.
func (f keyFlag) Type() string {
	if f.key.Switch {
		return "bool"
	}
	return "value"
}

// withJob makes a command run with the job that its flags describe. If any keys are named, its help shows only those.
func withJob(command *cobra.Command, run func(context.Context, pipelines.Job) error, shown ...string) *cobra.Command {
	flags, set := &jobFlags{given: map[string][]string{}}, command.Flags()
	set.SortFlags = false
	set.StringVar(&flags.config, "config", "", "a YAML job `file`, whose keys are the flags of run; flags override it")
	for _, key := range pipelines.Keys() {
		if set.Lookup(key.Name) != nil {
			continue // the command has its own use for it
		}
		flag := set.VarPF(keyFlag{flags, key}, key.Name, "", key.Help)
		flag.Hidden = key.Beam || len(shown) > 0 && !slices.Contains(shown, key.Name)
		if key.Switch {
			flag.NoOptDefVal = "true"
		}
	}
	if command.Args == nil {
		command.Args = noArgs
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		job, err := flags.job(command)
		if err != nil {
			return err
		}
		return failed(run(command.Context(), job))
	}
	return command
}

func (f *jobFlags) job(command *cobra.Command) (job pipelines.Job, err error) {
	if command.Flags().Changed("config") {
		job, err = pipelines.Load(f.config)
		if err != nil {
			return job, fmt.Errorf("--config %w", err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.given)) {
		if err := job.Override(key, f.given[key]...); err != nil {
			return job, err
		}
	}
	return job, nil
}

// parsedFlag is a flag of one command, whose text is read by a function.
type parsedFlag[T any] struct {
	value *T
	parse func(string) (T, error)
}

func (f parsedFlag[T]) Set(text string) (err error) {
	*f.value, err = f.parse(text)
	return err
}

func (parsedFlag[T]) String() string { return "" }

func (parsedFlag[T]) Type() string { return "value" }

func timeFlag(value *pipelines.Time) pflag.Value {
	return parsedFlag[pipelines.Time]{value, pipelines.ParseTime}
}

func durationFlag(value *time.Duration) pflag.Value {
	return parsedFlag[time.Duration]{value, pipelines.ParseDuration}
}
