package dao

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/spanbeam/spanbeam/internal/retry"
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
	// ErrDenied means that credentials or rights are missing. The error's text says how to get them.
	ErrDenied = errors.New("access was denied")
	// ErrSchemaChanged means that a table or column no longer exists, or has another type or key than the read expects.
	ErrSchemaChanged = errors.New("the schema has changed")
	// ErrPartialCatalog means that Spanner may hide tables, columns or placements from the database role.
	// The error's text has the GRANT that mends it.
	ErrPartialCatalog = errors.New("the catalog may be incomplete")

	// ErrEndpointCredentials means that a Config does not say whether an endpoint outside
	// googleapis.com may be given Google credentials.
	ErrEndpointCredentials = errors.New("say whether it may be sent your Google credentials")

	errSessionGone     = errors.New("the session has expired")
	errNoReadTimestamp = errors.New("the answer lacks its read timestamp")
	// A result that is cut short may well come whole next time.
	errEndedInsideRow   = &spannerError{status: status.New(codes.Unavailable, "the result ended inside a row")}
	errNoAnswer         = &spannerError{status: status.New(codes.DeadlineExceeded, "Spanner did not answer")}
	errConnectionSilent = &spannerError{status: status.New(codes.Unavailable, "the connection went silent")}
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
	// retryInfo is the pause that Spanner asked for, or nil.
	retryInfo *errdetails.RetryInfo
	// sessionRefused says that the request itself was never made.
	sessionRefused bool
	// advice ends the error's text.
	advice string
}

// classify turns the error of a call made with ctx into one that matches the errors above.
func classify(ctx context.Context, err error, trailer metadata.MD) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	classified := &spannerError{status: status.Convert(err)}
	classified.retryInfo = retryInfoOf(classified.status, trailer)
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

// retryInfoOf looks in both places where Spanner may put it.
func retryInfoOf(refusal *status.Status, trailer metadata.MD) *errdetails.RetryInfo {
	if info, ok := detailOf[*errdetails.RetryInfo](refusal); ok {
		return info
	}
	for _, encoded := range trailer.Get("google.rpc.retryinfo-bin") {
		info := &errdetails.RetryInfo{}
		if proto.Unmarshal([]byte(encoded), info) == nil {
			return info
		}
	}
	return nil
}

func detailOf[T proto.Message](refusal *status.Status) (found T, ok bool) {
	for _, detail := range refusal.Details() {
		if found, ok := detail.(T); ok {
			return found, true
		}
	}
	return found, false
}

var _ retry.PushBack = (*spannerError)(nil)

func (e *spannerError) RetryAfter() (time.Duration, bool) {
	return e.retryInfo.GetRetryDelay().AsDuration(), e.retryInfo != nil || e.status.Code() == codes.ResourceExhausted
}

func (e *spannerError) Error() string {
	line, _, _ := strings.Cut(e.status.Message(), "\n")
	text := line + " (" + e.status.Code().String() + ")"
	if e.advice != "" {
		return text + ": " + e.advice
	}
	return text
}

func (e *spannerError) Unwrap() error { return e.kind }

func (e *spannerError) GRPCStatus() *status.Status { return e.status }
