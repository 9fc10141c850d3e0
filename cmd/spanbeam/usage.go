package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spanbeam/spanbeam/internal/terminal"
)

// setUpUsage fits the help to the terminal, and makes complaints about usage name their cause.
func setUpUsage(root *cobra.Command) {
	cobra.AddTemplateFunc("wrappedFlags", func(set *pflag.FlagSet) string {
		return set.FlagUsagesWrapped(terminal.Width(os.Stdout))
	})
	root.SetUsageTemplate(strings.NewReplacer(
		".LocalFlags.FlagUsages", ".LocalFlags | wrappedFlags",
		" {{.Short}}", "  {{.Short}}", // the gap that WordWrapper lines up on
	).Replace(root.UsageTemplate()))
	help := root.HelpFunc()
	root.SetHelpFunc(func(command *cobra.Command, args []string) {
		var text bytes.Buffer
		command.SetOut(&text)
		help(command, args)
		_, _ = text.WriteTo(terminal.WordWrapper{File: os.Stdout})
	})
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		var unknown *pflag.NotExistError
		if errors.As(err, &unknown) && len(unknown.GetSpecifiedShortnames()) > 1 {
			return errors.New("a flag starts with two dashes, as in --stream")
		}
		return err
	})
	root.InitDefaultHelpCmd()
	helpCommand, _, _ := root.Find([]string{"help"})
	helpCommand.Args = func(_ *cobra.Command, topic []string) error {
		_, _, err := root.Find(topic)
		return err
	}
}

func noArgs(_ *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case strings.Contains(strings.Join(args, " "), "@"):
		// Not shown, since it may be a piece of a password.
		return errors.New("unexpected argument: a URI goes after --mongo-uri, in quotes")
	case strings.EqualFold(args[0], "true") || strings.EqualFold(args[0], "false"):
		return fmt.Errorf("unexpected argument %q: a switch stands alone, or takes its value after =", args[0])
	default:
		return fmt.Errorf("unexpected argument %q", args[0])
	}
}
