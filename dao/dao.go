package dao

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/types/known/structpb"
)

// ChangeStreamDao queries one change stream. It is safe for concurrent use.
type ChangeStreamDao struct {
	config      Config
	connections *connections
	stream      StreamInfo
	placement   string
	options     *spannerpb.RequestOptions
	replicas    *spannerpb.DirectedReadOptions
	types       *typeCache
}

// Open connects, and finds the database's dialect and the stream's stored name and options.
func Open(ctx context.Context, config Config) (*ChangeStreamDao, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config = config.Normalized()
	d := &ChangeStreamDao{config: config, types: &typeCache{}}
	d.connections = &connections{config: config, creating: make(chan struct{}, 1)}
	priority, _ := config.priority()
	d.replicas, _ = config.directedReads()
	d.options = &spannerpb.RequestOptions{Priority: priority, RequestTag: config.tag("change_stream")}
	stream, err := d.discoverStream(ctx)
	if err != nil {
		_ = d.Close()
		return nil, fmt.Errorf("%s: %w", config.Database, err)
	}
	d.stream = stream
	return d, nil
}

// Close ends all queries and connections.
func (d *ChangeStreamDao) Close() error { return d.connections.close() }

// Stream returns the stream as Open found it.
func (d *ChangeStreamDao) Stream() StreamInfo { return d.stream }

// Now returns Spanner's own clock: every commit acknowledged so far is at or before it.
func (d *ChangeStreamDao) Now(ctx context.Context) (time.Time, error) {
	options := &spannerpb.RequestOptions{Priority: d.options.GetPriority(), RequestTag: d.config.tag("clock")}
	answer, err := d.selectAll(ctx, &spannerpb.ExecuteSqlRequest{Sql: "SELECT 1", RequestOptions: options})
	if err != nil || answer.readTime.IsZero() {
		return time.Time{}, cmp.Or(err, errNoReadTimestamp)
	}
	return answer.readTime, nil
}

// Placement returns a view of d that queries one of [StreamInfo.Placements].
// Closing either closes both.
func (d *ChangeStreamDao) Placement(name string) *ChangeStreamDao {
	placed := *d
	placed.placement = name
	return &placed
}

// ChangeStreamQuery reads one partition from start to end, both inclusive. An
// empty token is the initial query, which lists the partitions alive at start.
// A zero end means none, which a MUTABLE_KEY_RANGE stream refuses. An idle
// partition sends a heartbeat at the given interval.
//
// No request is made until the first call of Next. The result must be closed.
func (d *ChangeStreamDao) ChangeStreamQuery(
	ctx context.Context, partitionToken string, start, end time.Time, heartbeat time.Duration,
) *ChangeStreamResultSet {
	return &ChangeStreamResultSet{
		decoder: decoder{source: d.stream.Source, token: partitionToken, cache: d.types},
		open:    func() (*valueStream, error) { return d.openQuery(ctx, partitionToken, start, end, heartbeat) },
	}
}

func (d *ChangeStreamDao) openQuery(
	ctx context.Context, token string, start, end time.Time, heartbeat time.Duration,
) (*valueStream, error) {
	function := d.stream.function(d.placement)
	request := &spannerpb.ExecuteSqlRequest{
		Params:              &structpb.Struct{Fields: map[string]*structpb.Value{}},
		ParamTypes:          map[string]*spannerpb.Type{},
		RequestOptions:      d.options,
		DirectedReadOptions: d.replicas,
	}
	switch {
	case d.stream.Dialect == PostgreSQL:
		request.Sql = `SELECT * FROM "spanner".` + PostgreSQL.quote(function) + "($1, $2, $3, $4, null)"
	case identifier.MatchString(function):
		request.Sql = "SELECT ChangeRecord FROM " + function +
			"(start_timestamp => @p1, end_timestamp => @p2, partition_token => @p3, heartbeat_milliseconds => @p4)"
	default:
		return nil, fmt.Errorf("%q is not the name of a read function", function)
	}
	for i, argument := range [...]struct {
		code   spannerpb.TypeCode
		text   string
		isNull bool
	}{
		{spannerpb.TypeCode_TIMESTAMP, start.UTC().Format(time.RFC3339Nano), false},
		{spannerpb.TypeCode_TIMESTAMP, end.UTC().Format(time.RFC3339Nano), end.IsZero()},
		{spannerpb.TypeCode_STRING, token, token == ""},
		{spannerpb.TypeCode_INT64, strconv.FormatInt(heartbeat.Milliseconds(), 10), false},
	} {
		name := "p" + strconv.Itoa(i+1)
		request.ParamTypes[name] = &spannerpb.Type{Code: argument.code}
		request.Params.Fields[name] = structpb.NewStringValue(argument.text)
		if argument.isNull {
			request.Params.Fields[name] = structpb.NewNullValue()
		}
	}
	return d.executeSQL(ctx, request)
}
