package dao

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Errors from Spanner match one of these under errors.Is where they can. They keep their gRPC status too.
var (
	// ErrOutsidePartition means that the start is before or after the partition's
	// life. It does not show that the partition was read to its end.
	ErrOutsidePartition = errors.New("the start is outside the partition's life")
	// ErrPastRetention means that the start is older than the stream's retention, or than the stream.
	ErrPastRetention = errors.New("the stream does not reach back that far")
	// ErrStreamGone means that the stream was dropped, and perhaps made again.
	ErrStreamGone = errors.New("the change stream was dropped")
	// ErrStartInFuture means that Spanner's clock has not reached the start.
	ErrStartInFuture = errors.New("the start is in the future")
	// ErrEndTooFar means that a MUTABLE_KEY_RANGE stream wants a nearer end.
	ErrEndTooFar = errors.New("the end is too far ahead")
	// ErrDenied means that credentials or rights are missing.
	ErrDenied = errors.New("access was denied")
	// ErrSchemaChanged means that a table or column no longer exists, or has another type or key than the read expects.
	ErrSchemaChanged = errors.New("the schema has changed")
	// ErrPartialCatalog means that Spanner may hide tables, columns or placements from the database role.
	// The error's text has the GRANT that mends it.
	ErrPartialCatalog = errors.New("the catalog may be incomplete")

	errSessionGone     = errors.New("the session has expired")
	errNoReadTimestamp = errors.New("the answer lacks its read timestamp")
	// A result that is cut short may well come whole next time.
	errEndedInsideRow = &spannerError{status: status.New(codes.Unavailable, "the result ended inside a row")}
	errNoAnswer       = &spannerError{status: status.New(codes.DeadlineExceeded, "Spanner did not answer")}
)

// Several very different cases share one code, so both code and text must match.
var knownErrors = []struct {
	code     codes.Code
	fragment string
	kind     error
}{
	{codes.OutOfRange, "start_timestamp is too far in the past", ErrPastRetention},
	{codes.OutOfRange, "partition is no longer valid", ErrPastRetention},
	{codes.OutOfRange, "start_timestamp is too far in the future", ErrStartInFuture},
	{codes.OutOfRange, "end_timestamp is too far in the future", ErrEndTooFar},
	{codes.OutOfRange, "specified start_timestamp is invalid", ErrOutsidePartition},
	{codes.InvalidArgument, "specified start_timestamp is invalid", ErrOutsidePartition},
	{codes.InvalidArgument, "partition_token is invalid", ErrStreamGone},
	{codes.InvalidArgument, "function not found", ErrStreamGone},
	{codes.NotFound, "session not found", errSessionGone},
	{codes.NotFound, "change stream not found", ErrStreamGone},
	{codes.NotFound, "table not found", ErrSchemaChanged},
	{codes.NotFound, "column not found", ErrSchemaChanged},
	{codes.NotFound, `relation "`, ErrSchemaChanged},
	{codes.InvalidArgument, "table not found", ErrSchemaChanged},
	// A key that suited the table does not suit another of the same name.
	{codes.FailedPrecondition, "number of key parts", ErrSchemaChanged},
	{codes.FailedPrecondition, "could not parse", ErrSchemaChanged},
	{codes.FailedPrecondition, "invalid value for", ErrSchemaChanged},
	// The space keeps out a path such as projects/cloud-functions.
	{codes.NotFound, "function ", ErrStreamGone},
	{codes.PermissionDenied, "", ErrDenied},
	{codes.Unauthenticated, "", ErrDenied},
}

// gRPC calls any failure to refresh a token UNAUTHENTICATED, even one of the network, and keeps only its text.
var tokenServiceDown = regexp.MustCompile(`per-rpc creds failed.*(dial tcp|timeout|deadline exceeded|` +
	`connection reset|\beof\b|(fetch token|metadata): (compute: received )?(429|5\d\d))`)

var transientCodes = []codes.Code{
	codes.Unavailable, codes.Aborted, codes.DeadlineExceeded, codes.Internal, codes.ResourceExhausted, codes.Canceled,
}

// IsTransient reports whether the same request may succeed later.
func IsTransient(err error) bool {
	refusal, ok := errors.AsType[*spannerError](err)
	return ok && slices.Contains(transientCodes, refusal.status.Code()) || errors.Is(err, errSessionGone)
}

type spannerError struct {
	status *status.Status
	kind   error
}

// classify turns the error of a call made with ctx into one that matches the errors above.
func classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	classified := &spannerError{status: status.Convert(err)}
	message := strings.ToLower(classified.status.Message())
	if classified.status.Code() == codes.Unauthenticated && tokenServiceDown.MatchString(message) {
		classified.status = status.New(codes.Unavailable, classified.status.Message())
	}
	for _, known := range knownErrors {
		if classified.status.Code() == known.code && strings.Contains(message, known.fragment) {
			classified.kind = known.kind
			break
		}
	}
	return classified
}

func (e *spannerError) Error() string {
	line, _, _ := strings.Cut(e.status.Message(), "\n")
	return line + " (" + e.status.Code().String() + ")"
}

func (e *spannerError) Unwrap() error { return e.kind }

func (e *spannerError) GRPCStatus() *status.Status { return e.status }
