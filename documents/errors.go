package documents

import "errors"

// A job's errors match these under errors.Is, also when they come from pipelines.Run.
var (
	// ErrFenced means that a newer run has rewound or taken over the job.
	ErrFenced = errors.New("another run has taken over this job")
	// ErrRestored means that the saved position has gone backwards, as it does when its database is restored.
	ErrRestored = errors.New("the saved position has gone backwards")
	// ErrCollectionTaken means that another job keeps a collection. See pipelines.Job.Forget.
	ErrCollectionTaken = errors.New("belongs to another job")
	// ErrChangesGone means that the stream no longer reaches back to the job. See transforms.WithAcceptGap.
	ErrChangesGone = errors.New("changes are gone")
	// ErrNameTaken means that the job's name belongs to other work. See transforms.WithName.
	ErrNameTaken = errors.New("give this job another name")
	// ErrShortensTTL means that stored documents would expire sooner. See transforms.WithTTLChange.
	ErrShortensTTL = errors.New("would shorten the life of stored documents")
	// ErrNoKeyIndex means that a log cannot be searched by row. See transforms.WithKeyIndex.
	ErrNoKeyIndex = errors.New("has no key index")
	// ErrNoDatabase means that neither the target nor its URI names a database.
	ErrNoDatabase = errors.New("no MongoDB database")
	// ErrCannotBackfill means that the job may not read a table. See transforms.WithoutBackfill.
	ErrCannotBackfill = errors.New("the backfill cannot read")
)
