package main

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
)

func TestBeamsDumpsAreDropped(t *testing.T) {
	var out bytes.Buffer
	log := slog.New(withoutDumps{slog.NewTextHandler(&out, nil)})
	log.Info(strings.Repeat("transforms:{} ", 100))
	log.Info("{\n  \"name\": \"job\"\n}")
	log.Info("Submitted job: 1")
	if got := out.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "Submitted job: 1") {
		t.Errorf("the log is:\n%s", got)
	}
}
