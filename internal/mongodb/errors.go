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

// The server's error codes that we tell apart.
const (
	CodeUnauthorized         = 13
	codeAuthenticationFailed = 18
	CodeNamespaceExists      = 48
	CodeDuplicateKey         = 11000
)

// transientCodes are errors of the network, an election, a shutdown, a timeout, a lock or a chunk's move.
var transientCodes = []int{
	6, 7, 24, 43, 46, 50, 63, 64, 70, 82, 89, 91, 94, 112, 117, 133, 134, 150, 175, 189, 202, 237, 262, 317, 384, 462,
	9001, 10058, 10107, 11600, 11601, 11602, 13388, 13435, 13436,
}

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
	if concern, ok := errors.AsType[driver.WriteCommandError](err); ok && concern.WriteConcernError != nil {
		return int(concern.WriteConcernError.Code)
	}
	if document, ok := errors.AsType[DocumentError](err); ok {
		return int(document)
	}
	handshake, _ := errors.AsType[driver.Error](err)
	return int(handshake.Code)
}

// isTransient reports whether the same request may well succeed later.
func isTransient(err error) bool {
	if labeled, ok := errors.AsType[mongo.LabeledError](err); ok &&
		(labeled.HasErrorLabel("RetryableWriteError") || labeled.HasErrorLabel("RetryableError")) {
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

// ReasonFor says why MongoDB will never take a document, or returns an error if the document is not at fault.
func ReasonFor(refusal mongo.WriteError) (string, error) {
	var reason string
	switch refusal.Code {
	case CodeDuplicateKey:
		reason = "it breaks the unique index on " + strings.Join(indexFields(refusal), ", ")
	case 121:
		reason = "the collection's validator rejects it"
	case 10334, 17419, 17420:
		reason = ReasonTooLarge
	case 15:
		reason = "it is nested too deeply"
	case 2, 52, 53:
		reason = "MongoDB does not allow its _id, or one of its names or values"
	case 171, 16755, 16766:
		reason = "one of the collection's indexes cannot hold its values"
	default:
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
