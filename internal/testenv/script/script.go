// Package script runs tests that are written as text: a command on a line that starts with "> ", and below it what the
// command must print. Lines that start with # are comments. Set UPDATE_SCRIPTS=1 to write the output anew.
package script

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// Run runs each file that matches the pattern as a subtest. Begin returns the function that runs one file's commands.
func Run(t *testing.T, pattern string, begin func(*testing.T) func(command string, args []string) (output []string)) {
	paths := testenv.Must(filepath.Glob(pattern))
	if len(paths) == 0 {
		t.Fatal("no script matches", pattern)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, run := string(testenv.Must(os.ReadFile(path))), begin(t)
			var got []string
			for line := range strings.Lines(want) {
				line = strings.TrimSuffix(line, "\n")
				if command, isCommand := strings.CutPrefix(line, "> "); isCommand {
					words := strings.Fields(command)
					got = append(append(got, line), run(words[0], words[1:])...)
				} else if line == "" || line[0] == '#' {
					got = append(got, line)
				}
			}
			if text := strings.Join(got, "\n") + "\n"; os.Getenv("UPDATE_SCRIPTS") != "" {
				testenv.Check(t, os.WriteFile(path, []byte(text), 0o644))
			} else {
				testenv.Equal(t, text, want)
			}
		})
	}
}
