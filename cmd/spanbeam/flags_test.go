package main

import (
	"encoding/json"
	"os"
	"regexp"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTemplateParametersAreFlags(t *testing.T) {
	var metadata struct {
		Parameters []struct {
			Name, Label, HelpText string
			Regexes               []string
		}
	}
	if err := json.Unmarshal([]byte(readFile(t, "../../deploy/metadata.json")), &metadata); err != nil ||
		len(metadata.Parameters) == 0 {
		t.Fatalf("no parameters: %v", err)
	}
	run, _, _ := newRoot().Find([]string{"run"})
	for _, parameter := range metadata.Parameters {
		if flag := run.Flags().Lookup(parameter.Name); flag == nil || flag.Hidden || parameter.Label == "" ||
			parameter.HelpText == "" {
			t.Errorf("%s is no flag of ours, or lacks the label or help that gcloud requires", parameter.Name)
		}
		for _, pattern := range parameter.Regexes {
			allowed := regexp.MustCompile(pattern)
			if parameter.Name == "mongo_uri" && (allowed.MatchString("mongodb://u:p@h/") ||
				!allowed.MatchString("projects/p/secrets/s/versions/latest")) {
				t.Errorf("%s must allow a Secret Manager version alone", pattern)
			}
		}
	}
}

func TestTheManualHasEveryFlag(t *testing.T) {
	manual := readFile(t, "../../docs/command-line.md")
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !regexp.MustCompile("--"+flag.Name+`[^\w-]`).MatchString(manual) {
				t.Errorf("the manual lacks %s --%s", command.Name(), flag.Name)
			}
		})
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(newRoot())
}
