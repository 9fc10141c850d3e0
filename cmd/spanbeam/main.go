// Command spanbeam copies a Cloud Spanner change stream to MongoDB, or prints it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spanbeam/spanbeam/internal/mongostore"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

// Exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

// failure is an error of a command that was used rightly. Any other is wrong usage.
type failure struct{ error }

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

func main() { os.Exit(execute(os.Args[1:], pipelines.Run)) }

// execute returns the exit status.
func execute(args []string, submit submitter) int {
	if hasFlag(args, "--worker") {
		// A remote runner has started us as its worker. Init serves it, and exits.
		flag.Parse()
		beam.Init()
	}
	// A Flex Template's launcher passes flags and no command.
	if hasFlag(args, "--template_location") && strings.HasPrefix(args[0], "-") {
		args = append([]string{"run", "--runner=dataflow"}, args...)
	}
	root := newRoot(submit)
	root.SetArgs(args)
	command, err := root.ExecuteContextC(context.Background())
	switch {
	case err == nil:
		return 0
	case errors.As(err, &failure{}):
		fmt.Fprintln(os.Stderr, "spanbeam:", oneLine(err))
		return exitFailed
	default:
		fmt.Fprintf(os.Stderr, "spanbeam: %s (see %s --help)\n", oneLine(err), command.CommandPath())
		return exitUsage
	}
}

func hasFlag(args []string, name string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return arg == name || strings.HasPrefix(arg, name+"=") })
}

func newRoot(submit submitter) *cobra.Command {
	cobra.EnableCommandSorting, cobra.EnableCaseInsensitive = false, true
	root := &cobra.Command{
		Use:           "spanbeam",
		Short:         "Copy a Cloud Spanner change stream to MongoDB, through Apache Beam",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	// Beam spells its flags with underscores.
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ToLower(strings.ReplaceAll(name, "_", "-")))
	})
	root.AddCommand(demoCommand(), runCommand(submit), tailCommand(), checkCommand(), statusCommand(), verifyCommand(), historyCommand(), deadLettersCommand())
	setUpUsage(root)
	return root
}

var mongoURI = regexp.MustCompile(`(?i)mongodb(\+srv)?://(.*@)?[^\s"]*`)

// oneLine also covers a URI that was given to the wrong flag, and comes back in that flag's error.
func oneLine(err error) string {
	return terminal.Plain(mongoURI.ReplaceAllStringFunc(strings.Join(strings.Fields(err.Error()), " "), mongostore.Redact))
}
