package documents

import (
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
)

// HistoryQuery selects log documents: those of some rows, or all of a time span.
type HistoryQuery struct {
	// Source narrows a log that several streams share, and fills in the collection's name.
	Source changestreams.Source
	// Table may be empty where there is no key.
	Table string
	// Key is a row's key, or the first columns of one for all the rows under them. A name is Spanner's or that in
	// the documents. A masked column takes its plain value, if the mask key is given, or its hash.
	Key changestreams.Row
	// KeyText is Key as a person types it: "42", "Shop=7,Id=42" or a JSON object.
	KeyText string
	// Since and Until are inclusive. Zero is no bound.
	Since, Until time.Time
	// Limit keeps the first so many documents. Zero is all.
	Limit int
}

// Validate reports the first thing wrong with q.
func (q HistoryQuery) Validate() error {
	switch {
	case len(q.Key) > 0 && q.KeyText != "":
		return errors.New("give the key once, as columns or as text")
	case q.Table == "" && (len(q.Key) > 0 || q.KeyText != ""):
		return errors.New("a key needs its table")
	case !q.Until.IsZero() && q.Until.Before(q.Since):
		return errors.New("the span ends before it starts")
	case q.Limit < 0:
		return errors.New("the limit cannot be negative")
	}
	return nil
}

// PastRow is what a log tells of a row at one time.
type PastRow struct {
	// Row has the key and the columns, as log documents store them. It is nil if the row did not exist, or if the log
	// has none of its columns.
	Row bson.Raw
	// ChangedAt is the time of the last change or snapshot that was used, or zero.
	ChangedAt time.Time
	// Lacks says what the log lacks to be sure. Without any, Row is right.
	Lacks []string
}
