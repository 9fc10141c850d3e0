package pipelines

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Erasure names the row that [Job.Erase] removes.
type Erasure struct {
	Table string
	// Key is the row's whole key, with plain values even where a job masks them.
	Key changestreams.Row
	// KeyText is Key as a person types it: "42", "Shop=7,Id=42" or a JSON object.
	KeyText string
}

// Erased sums up [Job.Erase]. It holds no value.
type Erased struct {
	// Tables are the row's, and then those that are interleaved or embedded under it.
	Tables []string
	// UpTo is Spanner's time at the erasure. Changes that are committed later are stored as usual.
	UpTo time.Time
	// Changes counts the log documents removed, and Rows those of mirrors, embedded or deleted ones too.
	// Keys counts the audits, copies and rewrites that stood at the row, and begin again.
	Changes, Rows, DeadLetters, Keys int64
	// Warnings say what was not searched, and what will be stored again.
	Warnings []string
}

// Erase removes what any job has stored in the target about one row of the job's database, and about the rows under it.
// It leaves a record with no value, which keeps their earlier changes from being stored again. Jobs may run meanwhile.
//
// A row that Spanner still has is refused if a mirror keeps it. Where a job masks the key, the mask key is needed.
// It is safe to repeat, and no error quotes the key.
func (j Job) Erase(ctx context.Context, row Erasure) (Erased, error) {
	err := invalid(required("database", j.Database), required("stream", j.Stream), required("table", row.Table))
	if err != nil {
		return Erased{}, err
	} else if (len(row.Key) == 0) == (row.KeyText == "") {
		return Erased{}, refuse("%s is required, once", "key")
	}
	job, db, err := j.openTarget(ctx)
	if err != nil {
		return Erased{}, err
	}
	defer db.Close()
	erased, err := controller.On(db, job).Erase(ctx, strings.TrimSpace(row.Table), row.Key, row.KeyText)
	return Erased(erased), blameMaskKey(err)
}

// blameMaskKey names the setting that an error is for want of.
func blameMaskKey(err error) error {
	if errors.Is(err, settings.ErrNoMaskKey) {
		return &SettingError{Key: "mask-key", Err: err}
	}
	return err
}
