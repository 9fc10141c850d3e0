package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/pipelines"
)

func historyCommand() *cobra.Command {
	var query documents.HistoryQuery
	var since, until pipelines.Time
	command := &cobra.Command{
		Use:   "history --mongo-uri URI --mongo-db DB [--table NAME --key KEY] [--since TIME]",
		Short: "Print a log's changes to one row, or in a span of time",
	}
	set := command.Flags()
	set.StringVar(&query.Table, "table", "", "the row's `table`")
	set.StringVar(&query.KeyText, "key", "", "the row's primary `key`: 42, or Shop=7,Id=42, or a JSON object")
	set.Var(timeFlag(&since), "since", "the first commit `time`: RFC 3339, or a span ago such as -15m")
	set.Var(timeFlag(&until), "until", "the last commit `time`")
	set.IntVar(&query.Limit, "limit", 0, "print at most this many changes")
	return withJob(command, func(ctx context.Context, job pipelines.Job) error {
		query.Table = strings.Trim(query.Table, " ,")
		if strings.Contains(query.Table, ",") {
			return wrongUsage("--table takes one table here")
		}
		query.Since, query.Until = since.Resolve(time.Now()), until.Resolve(time.Now())
		return printHistory(ctx, job, query)
	}, "mongo-uri", "mongo-db", "collection")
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
