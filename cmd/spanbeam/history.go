package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

func historyCommand() *cobra.Command {
	var query documents.HistoryQuery
	var since, until, at pipelines.Time
	command := &cobra.Command{
		Use:   "history --mongo-uri URI --mongo-db DB [--table NAME --key KEY] [--since TIME | --at TIME]",
		Short: "Print a log's changes to some rows or in a span of time, or a row as it was",
	}
	set := command.Flags()
	set.StringVar(&query.Table, "table", "", "the row's `table`")
	set.StringVar(&query.KeyText, "key", "", keyHelp+"; its first columns will do")
	set.Var(timeFlag(&since), "since", "the first commit `time`: RFC 3339, or a span ago such as -15m")
	set.Var(timeFlag(&until), "until", "the last commit `time`")
	set.Var(timeFlag(&at), "at", "print the row as it was at this `time`")
	set.IntVar(&query.Limit, "limit", 0, "print at most this many changes")
	return withJob(command, func(ctx context.Context, job pipelines.Job) error {
		query.Table = strings.Trim(query.Table, " ,")
		if strings.Contains(query.Table, ",") {
			return wrongUsage("--table takes one table here")
		}
		query.Since, query.Until = since.Resolve(time.Now()), until.Resolve(time.Now())
		if set.Changed("at") {
			return printPastRow(ctx, job, query, at.Resolve(time.Now()))
		}
		return printHistory(ctx, job, query)
	}, "mongo-uri", "mongo-db", "name", "collection", "mask-key")
}

func printPastRow(ctx context.Context, job pipelines.Job, query documents.HistoryQuery, at time.Time) error {
	past, err := job.RowAt(ctx, query, at)
	if err != nil {
		return err
	}
	if past.Row != nil {
		line, err := bson.MarshalExtJSON(past.Row, false, false)
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", line)
	}
	for _, lack := range past.Lacks {
		fmt.Fprintln(os.Stderr, "lacking:", terminal.Plain(lack))
	}
	switch {
	case len(past.Lacks) > 0:
		return errors.New("the log cannot tell for certain what the row was then")
	case past.Row == nil && past.ChangedAt.IsZero():
		fmt.Fprintln(os.Stderr, "the row did not exist then")
	case past.Row == nil:
		fmt.Fprintln(os.Stderr, "the row did not exist then: it was deleted at", terminal.FormatTime(past.ChangedAt))
	}
	return nil
}

func printHistory(ctx context.Context, job pipelines.Job, query documents.HistoryQuery) error {
	out, printed := bufio.NewWriter(os.Stdout), false
	defer out.Flush()
	for document, err := range job.History(ctx, query) {
		var line []byte
		if err == nil {
			line, err = bson.MarshalExtJSON(document, false, false)
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n", line)
		printed = true
	}
	if !printed {
		fmt.Fprintln(os.Stderr, "no stored change matches")
	}
	return out.Flush()
}
