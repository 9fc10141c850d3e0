package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// ErrContended is a transient error of our own.
var ErrContended = errors.New("other writers keep changing the same rows")

// ServerCode returns the code that a server answered with, or 0.
func ServerCode(err error) int {
	if command, ok := errors.AsType[mongo.CommandError](err); ok && command.Code != 0 {
		return int(command.Code)
	}
	if write, ok := errors.AsType[mongo.WriteException](err); ok {
		if write.WriteConcernError != nil {
			return write.WriteConcernError.Code
		}
		if len(write.WriteErrors) > 0 {
			return write.WriteErrors[0].Code
		}
	}
	if bulk, ok := errors.AsType[mongo.BulkWriteException](err); ok {
		if bulk.WriteConcernError != nil {
			return bulk.WriteConcernError.Code
		}
		if len(bulk.WriteErrors) > 0 {
			return bulk.WriteErrors[0].Code
		}
	}
	if concern, ok := errors.AsType[driver.WriteCommandError](err); ok && concern.WriteConcernError != nil {
		return int(concern.WriteConcernError.Code)
	}
	if document, ok := errors.AsType[DocumentError](err); ok {
		return int(document)
	}
	handshake, _ := errors.AsType[driver.Error](err)
	return int(handshake.Code)
}

var transientLabels = []string{"RetryableWriteError", "RetryableError", "SystemOverloadedError"}

// isTransient reports whether the same request may well succeed later.
func isTransient(err error) bool {
	if labeled, ok := errors.AsType[mongo.LabeledError](err); ok &&
		slices.ContainsFunc(transientLabels, labeled.HasErrorLabel) {
		return true
	}
	if code := ServerCode(err); code != 0 {
		return slices.Contains(transientCodes, code)
	}
	_, noServer := errors.AsType[topology.ServerSelectionError](err)
	_, noConnection := errors.AsType[topology.ConnectionError](err)
	var poolCleared driver.RetryablePoolError
	return !errors.Is(err, topology.ErrTopologyClosed) && (noServer || noConnection || errors.As(err, &poolCleared) ||
		mongo.IsNetworkError(err) || mongo.IsTimeout(err) || errors.Is(err, ErrContended) ||
		errors.Is(err, errNoAnswer))
}

// DocumentError is a write error that is not the document's fault. It keeps
// only the code, since the server's message may quote values.
type DocumentError int

func (e DocumentError) Error() string {
	return fmt.Sprintf("MongoDB refused a write with error code %d", int(e))
}

// IsDuplicateID reports whether the document's own _id, and no other unique index, was taken.
func IsDuplicateID(refusal mongo.WriteError) bool {
	return refusal.Code == CodeDuplicateKey && slices.Equal(indexFields(refusal), []string{bsondoc.FieldID})
}

func indexFields(refusal mongo.WriteError) []string {
	var names []string
	pattern, _ := refusal.Raw.Lookup("keyPattern").DocumentOK()
	for name := range bsondoc.Elements(pattern) {
		names = append(names, name)
	}
	return names
}

// ReasonTooLarge is the reason of a dead letter whose document is too large.
const ReasonTooLarge = "the document would be over MongoDB's limit of 16 MiB"

var errUnnamedIndex = errors.New("the server reports a duplicate key without naming its index, " +
	"so a repeated change cannot be told from a refused one: spanbeam needs MongoDB itself, not an imitation")

// ReasonFor says why MongoDB will never take a document, or returns an error if the document is not at fault.
func ReasonFor(refusal mongo.WriteError) (string, error) {
	reason := documentFault(refusal.Code)
	if refusal.Code == CodeDuplicateKey {
		fields := indexFields(refusal)
		if len(fields) == 0 {
			return "", errUnnamedIndex
		}
		reason = "it breaks the unique index on " + strings.Join(fields, ", ")
	}
	if reason == "" {
		return "", DocumentError(refusal.Code)
	}
	return fmt.Sprintf("%s (code %d)", reason, refusal.Code), nil
}

// explained is an error with a message fit for people.
type explained struct {
	message string
	cause   error
}

func (e explained) Error() string { return e.message }
func (e explained) Unwrap() error { return e.cause }

// Explain turns the driver's dumps into one line.
func Explain(err error) error {
	if _, done := errors.AsType[explained](err); done || err == nil {
		return err
	}
	message := err.Error()
	selection, noServer := errors.AsType[topology.ServerSelectionError](err)
	write, _ := errors.AsType[mongo.WriteException](err)
	switch code := ServerCode(err); {
	case code == codeAuthenticationFailed:
		message = "authentication failed: check the user, the password and authSource"
	case code == CodeUnauthorized:
		message, _, _ = strings.Cut(message, " { ") // what follows is the command, with its documents
		message += ": connect as a user with the readWrite role on the database"
	case code == codeWritesBlocked:
		message = fmt.Sprintf("writes are blocked, as Atlas does while a disk is nearly full (code %d)", code)
	case code == codeOutOfDisk:
		message = fmt.Sprintf("the server is out of disk space (code %d)", code)
	case len(write.WriteErrors) > 0:
		// The server's own message may quote the document.
		reason, unexplained := ReasonFor(write.WriteErrors[0])
		safe := "a document is refused, since " + reason
		if unexplained != nil {
			safe = unexplained.Error()
		}
		message = strings.Replace(message, write.Error(), safe, 1)
	case noServer:
		message = "no primary answers: check the hosts and replicaSet in the URI"
		for _, server := range selection.Desc.Servers {
			if server.LastError != nil {
				message = server.LastError.Error()
			}
		}
	case errors.Is(err, context.DeadlineExceeded):
		message = "no answer in time"
	}
	return explained{strings.Join(strings.Fields(message), " "), err}
}
