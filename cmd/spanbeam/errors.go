package main

import (
	"errors"
	"regexp"
	"strings"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/mongouri"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

// failure is an error of a command that was used rightly. Any other is wrong usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// wrongUsage is what a command returns for that.
func wrongUsage(message string) error { return &pipelines.SettingError{Err: errors.New(message)} }

func failed(err error) error {
	if _, isUsage := errors.AsType[*pipelines.SettingError](err); isUsage || err == nil {
		return err
	}
	return failure{err}
}

// hints name the flag that lifts each refusal. The library's errors name none.
var hints = map[error]string{
	documents.ErrChangesGone:     "; a job with a saved position can go on without them: run again with --accept-gap",
	documents.ErrCollectionTaken: " (--name, --collection, spanbeam forget)",
	dao.ErrEndpointCredentials:   " (--spanner-credentials none or google)",
	documents.ErrNameTaken:       " (--name)",
	documents.ErrShortensTTL:     " (--change-ttl allows it)",
	documents.ErrNoKeyIndex:      ": run the job once with --key-index",
	documents.ErrNoDatabase:      ": name one with --mongo-db",
	documents.ErrCannotBackfill:  "; or run with --no-backfill",
}

var mongoURI = regexp.MustCompile(`(?i)mongodb(\+srv)?://(.*@)?[^\s"]*`)

// oneLine also covers a URI that was given to the wrong flag, and comes back in that flag's error.
func oneLine(err error) string {
	text := err.Error()
	if setting, ok := errors.AsType[*pipelines.SettingError](err); ok {
		text = setting.Describe("--" + setting.Key)
	}
	for kind, hint := range hints {
		if errors.Is(err, kind) {
			text += hint
		}
	}
	return terminal.Plain(mongoURI.ReplaceAllStringFunc(strings.Join(strings.Fields(text), " "), mongouri.Redact))
}
