package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/internal/demo"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "See it work, with a simulated Spanner and a throwaway MongoDB",
		Args:  noArgs,
		RunE: func(*cobra.Command, []string) error {
			initBeam(slog.DiscardHandler)
			return failed(demo.Run(stopOnSignal(func() {}), terminal.WordWrapper{File: os.Stdout}))
		},
	}
}
