package documents

import "github.com/spanbeam/spanbeam/changestreams"

// DeadLetter is a change that MongoDB can never take as it is.
type DeadLetter struct {
	Change     changestreams.Change
	Collection string
	// Reason quotes no column value.
	Reason string
	// Document is set where the letter is a user's own BSON document. Change then
	// holds only the time that its lifetime counts from, as CommitTimestamp.
	Document []byte
}
