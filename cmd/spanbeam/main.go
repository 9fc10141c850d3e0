// Command spanbeam copies a Cloud Spanner change stream to MongoDB, or prints it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

func main() { os.Exit(execute(os.Args[1:])) }

// execute returns the exit status.
func execute(args []string) int {
	if hasFlag(args, "--worker") {
		// A remote runner has started us as its worker. Init serves it, and exits.
		flag.Parse()
		beam.Init()
	}
	// A Flex Template's launcher passes flags and no command.
	if hasFlag(args, "--template_location") && strings.HasPrefix(args[0], "-") {
		args = append([]string{"run", "--runner=dataflow"}, args...)
	}
	root := newRoot()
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

func newRoot() *cobra.Command {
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
	root.AddCommand(demoCommand(), initCommand(), runCommand(), tailCommand(), checkCommand(),
		statusCommand(), verifyCommand(), repairCommand(), historyCommand(), deadLettersCommand(), forgetCommand(),
		eraseCommand())
	setUpUsage(root)
	return root
}
