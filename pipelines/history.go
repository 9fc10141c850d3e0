package pipelines

import (
	"context"
	"errors"
	"iter"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/query"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// History yields a log's documents for some rows or one span of time, in commit order and always through an index.
// Those of rows need [Job].KeyIndex. The job's database and stream, if set, are the default for the query's source.
func (j Job) History(ctx context.Context, q documents.HistoryQuery) iter.Seq2[bson.Raw, error] {
	return func(yield func(bson.Raw, error) bool) {
		log, err := j.openLog(ctx, &q)
		if err != nil {
			yield(nil, err)
			return
		}
		defer log.DB.Close()
		for document, err := range log.History(ctx, q) {
			if !yield(document, blameMaskKey(err)) {
				return
			}
		}
	}
}

// RowAt rebuilds a row as it was at a time, from its last snapshot or insert in a log. The query has the row's table
// and whole key, and no span or limit. It needs [Job].KeyIndex.
func (j Job) RowAt(ctx context.Context, q documents.HistoryQuery, at time.Time) (documents.PastRow, error) {
	switch {
	case len(q.Key) == 0 && q.KeyText == "":
		return documents.PastRow{}, invalid(errors.New("a row at a time needs its table and its key"))
	case !q.Since.IsZero() || !q.Until.IsZero() || q.Limit != 0 || at.IsZero():
		return documents.PastRow{}, invalid(errors.New("a row at a time takes that time, and no span or limit"))
	}
	log, err := j.openLog(ctx, &q)
	if err != nil {
		return documents.PastRow{}, err
	}
	defer log.DB.Close()
	past, err := log.RowAt(ctx, q, at)
	return past, blameMaskKey(err)
}

// openLog gives the query its default source. Close the log's DB.
func (j Job) openLog(ctx context.Context, q *documents.HistoryQuery) (query.Log, error) {
	if err := q.Validate(); err != nil {
		return query.Log{}, invalid(err)
	}
	job, db, err := j.openTarget(ctx)
	if err != nil {
		return query.Log{}, err
	}
	if source := job.Read.Source; q.Source == "" && source.Database != "" && source.Stream != "" {
		q.Source = changestreams.NewSource(source.Database, source.Stream)
	}
	return query.Log{DB: db, Layout: job.Sink.Layout, Shape: job.Shape, Job: job.Name(), Hash: hashOf(ctx, job)}, nil
}

// hashOf reads the mask key only when a key is found to be masked.
func hashOf(ctx context.Context, job settings.Job) func() (changestreams.Mask, error) {
	return func() (changestreams.Mask, error) { return job.Mask(ctx, documents.MaskHash) }
}
