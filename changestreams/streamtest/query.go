package streamtest

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

// Query is a change stream query as the server received it.
type Query struct {
	Received time.Time
	// Initial says that the token was NULL, which an empty Token does not.
	Initial bool
	Token   string
	// Placement is that of the read function called.
	Placement string
	// End is zero if it was NULL.
	Start, End time.Time
	Heartbeat  time.Duration
	// Resumed says that the request carried a resume token.
	Resumed bool

	Tag           string
	Priority      spannerpb.RequestOptions_Priority
	Role          string
	DirectedReads *spannerpb.DirectedReadOptions
	// ResourcePrefix is the google-cloud-resource-prefix header.
	ResourcePrefix string
}

// Queries returns the well-formed change stream queries of the retention
// period, oldest first, whether they were served or refused.
func (s *Server) Queries() []Query {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.queries)
}

// OpenQueries returns how many change stream queries are running.
func (s *Server) OpenQueries() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.readers)
}

// Intercept has hook choose the fault of each later change stream query. Calls
// of it may overlap, and it may use the server. Nil removes the hook.
func (s *Server) Intercept(hook func(Query) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = hook
}

var argumentNames = strings.Fields("start_timestamp end_timestamp partition_token heartbeat_milliseconds read_options")

func (s *Server) parseQuery(ctx context.Context, request *sqlRequest, st statement) (Query, error) {
	q := Query{
		Resumed:        len(request.GetResumeToken()) > 0,
		Tag:            request.GetRequestOptions().GetRequestTag(),
		Priority:       request.GetRequestOptions().GetPriority(),
		DirectedReads:  request.GetDirectedReadOptions(),
		ResourcePrefix: strings.Join(metadata.ValueFromIncomingContext(ctx, "google-cloud-resource-prefix"), ","),
	}
	function := strings.Join(st.from, ".")
	placement, exists := s.config.placementOf(function)
	s.mu.Lock()
	exists = exists && !s.schema.streamDropped
	s.mu.Unlock()
	switch {
	case s.config.Postgres && (!exists || len(st.arguments) != len(argumentNames)):
		return q, status.Errorf(codes.NotFound, "function %s with %d arguments does not exist",
			function, len(st.arguments))
	case !exists:
		return q, invalidArgument("Table-valued function not found: %s", function)
	}
	q.Placement = placement
	column := s.config.resultColumn(placement)
	if len(st.columns) != 1 || st.columns[0] != "*" && !s.config.sameName(column, st.columns[0]) {
		return q, invalidArgument("Unrecognized name: %s", strings.Join(st.columns, ", "))
	}
	return q, q.bind(st.arguments)
}

func (q *Query) bind(arguments []namedValue) error {
	q.Initial = true
	given := map[string]bool{}
	for i, argument := range arguments {
		name := argument.name
		if name == "" && i < len(argumentNames) {
			name = argumentNames[i]
		}
		if !slices.Contains(argumentNames, name) {
			return invalidArgument("No matching signature: argument %d %s is unknown", i+1, name)
		}
		if _, isNull := argument.value.GetKind().(*structpb.Value_NullValue); isNull {
			continue
		}
		if name == "read_options" {
			return status.Error(codes.Unimplemented, "read_options must be null")
		}
		if err := q.set(name, argument.value.GetStringValue()); err != nil {
			return invalidArgument("Invalid value for %s: %v", name, err)
		}
		given[name] = true
	}
	for _, required := range []string{"start_timestamp", "heartbeat_milliseconds"} {
		if !given[required] {
			return invalidArgument("%s must not be null", required)
		}
	}
	return nil
}

func (q *Query) set(name, text string) (err error) {
	switch name {
	case "start_timestamp":
		q.Start, err = time.Parse(time.RFC3339Nano, text)
	case "end_timestamp":
		q.End, err = time.Parse(time.RFC3339Nano, text)
	case "partition_token":
		q.Token, q.Initial = text, false
	default:
		var milliseconds int64
		milliseconds, err = strconv.ParseInt(text, 10, 32)
		q.Heartbeat = time.Duration(milliseconds) * time.Millisecond
	}
	return err
}
