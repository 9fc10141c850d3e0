package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

func deadLettersCommand() *cobra.Command {
	// With no action named, it lists.
	command := listLettersCommand("dead-letters")
	command.Short = "List, replay or delete the changes that MongoDB refused"
	command.AddCommand(listLettersCommand("list"),
		letterAction("replay", "Write dead letters again, and delete those that are now stored", replayLetters),
		letterAction("delete", "Give dead letters up", deleteLetters))
	return command
}

func listLettersCommand(use string) *cobra.Command {
	var asJSON bool
	command := &cobra.Command{Use: use + " --mongo-uri URI --mongo-db DB", Short: "Print dead letters, oldest first"}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each, with its values")
	query := letterFlags(command)
	return withJob(command, func(ctx context.Context, job pipelines.Job) error {
		chosen, err := query()
		if err != nil {
			return err
		}
		return listLetters(ctx, job, chosen, asJSON)
	}, letterKeys...)
}

var letterKeys = append([]string{"mask-key"}, targetKeys...)

// letterFlags adds the flags that choose letters, and returns the function that reads them.
func letterFlags(command *cobra.Command) func() (pipelines.LetterQuery, error) {
	var query pipelines.LetterQuery
	var tables []string
	set := command.Flags()
	set.StringArrayVar(&tables, "table", nil, "only the letters of these `tables`")
	set.StringVar(&query.KeyText, "key", "", "only those of "+keyHelp+"; its first columns will do")
	return func() (pipelines.LetterQuery, error) {
		query.Tables = strings.FieldsFunc(strings.Join(tables, ","), func(r rune) bool { return r == ',' || r == ' ' })
		// An unset variable in a script must not widen the choice.
		if set.Changed("key") && query.KeyText == "" || set.Changed("table") && len(query.Tables) == 0 {
			return query, wrongUsage("--table and --key cannot be empty")
		}
		return query, nil
	}
}

func listLetters(ctx context.Context, job pipelines.Job, query pipelines.LetterQuery, asJSON bool) error {
	var rows [][]string
	count := 0
	for letter, err := range job.FindDeadLetters(ctx, query) {
		if err == nil && asJSON {
			err = printLetter(letter)
		}
		if err != nil {
			return err
		}
		count++
		if asJSON {
			continue
		}
		if count == 1 {
			rows = append(rows, []string{"ID", "JOB", "COMMITTED", "CHANGE", "REASON"})
		}
		c := letter.Change
		change := fmt.Sprintf("%s %s %s", c.ModType, c.Table, c.RowKey)
		if letter.Document != nil {
			change = "a document for " + letter.Collection
		}
		rows = append(rows, []string{
			letter.ID, letter.Job, terminal.FormatTime(c.CommitTimestamp), change, letter.Reason,
		})
	}
	if count == 0 {
		fmt.Fprintln(os.Stderr, "no dead letters")
	}
	return terminal.PrintTable(rows)
}

func printLetter(letter pipelines.StoredDeadLetter) (err error) {
	var document []byte
	if letter.Document != nil {
		document, err = bson.MarshalExtJSON(bson.Raw(letter.Document), false, false)
		if err != nil {
			return err
		}
	}
	c := letter.Change
	return json.NewEncoder(os.Stdout).Encode(struct {
		ID         string          `json:"id"`
		Job        string          `json:"job"`
		Collection string          `json:"collection"`
		Reason     string          `json:"reason"`
		Committed  time.Time       `json:"commit_timestamp"`
		Table      string          `json:"table_name"`
		ModType    string          `json:"mod_type"`
		Keys       json.RawMessage `json:"keys"`
		New        json.RawMessage `json:"new_values"`
		Old        json.RawMessage `json:"old_values"`
		Document   json.RawMessage `json:"document,omitempty"`
	}{
		letter.ID, letter.Job, letter.Collection, letter.Reason, c.CommitTimestamp, c.Table, string(c.ModType),
		c.Keys.AppendJSON(nil), c.New.AppendJSON(nil), c.Old.AppendJSON(nil), document,
	})
}

func letterAction(verb, short string, act func(context.Context, pipelines.Job, []string) error) *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:   verb + " --mongo-uri URI --mongo-db DB (ID... | --all | --table NAME [--key KEY])",
		Short: short, Args: cobra.ArbitraryArgs,
	}
	command.Flags().BoolVar(&all, "all", false, "all dead letters, or with --name all of that job's")
	query := letterFlags(command)
	return withJob(command, func(ctx context.Context, job pipelines.Job) error {
		ids := strings.Fields(strings.Join(command.Flags().Args(), " "))
		chosen, err := query()
		isNarrowed := len(chosen.Tables) > 0 || chosen.KeyText != ""
		switch {
		case err != nil:
			return err
		case (all || isNarrowed) == (len(ids) > 0):
			return wrongUsage("give either the ids of dead letters or --all, or else --table")
		case isNarrowed:
			return actOnChosen(ctx, job, chosen, act)
		}
		return act(ctx, job, ids)
	}, letterKeys...)
}

func actOnChosen(
	ctx context.Context, job pipelines.Job, query pipelines.LetterQuery,
	act func(context.Context, pipelines.Job, []string) error,
) error {
	var ids []string
	for letter, err := range job.FindDeadLetters(ctx, query) {
		if err != nil {
			return err
		}
		ids = append(ids, letter.ID)
	}
	if len(ids) == 0 {
		fmt.Fprintln(os.Stderr, "no dead letters")
	}
	// A command of MongoDB has room for so many. No ids would mean all letters.
	var errs []error
	for some := range slices.Chunk(ids, 100_000) {
		errs = append(errs, act(ctx, job, some))
	}
	return errors.Join(errs...)
}

func replayLetters(ctx context.Context, job pipelines.Job, ids []string) error {
	stored, refused, err := job.ReplayDeadLetters(ctx, ids...)
	switch {
	case err != nil:
		return err
	case refused > 0:
		return fmt.Errorf("stored %d; %d were refused again and stay dead letters", stored, refused)
	}
	fmt.Fprintln(os.Stderr, "stored", stored)
	return unknownIDs(len(ids) - stored)
}

func deleteLetters(ctx context.Context, job pipelines.Job, ids []string) error {
	deleted, err := job.DeleteDeadLetters(ctx, ids...)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "deleted", deleted)
	return unknownIDs(len(ids) - int(deleted))
}

func unknownIDs(count int) error {
	if count <= 0 {
		return nil
	}
	return fmt.Errorf("%d of the ids named no dead letter", count)
}
