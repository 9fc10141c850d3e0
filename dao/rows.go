package dao

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/retry"
)

const catalogTimeout = 30 * time.Second

var strongRead = readAt(time.Time{})

// readAt returns a single-use transaction at a timestamp, or a strong one if that is zero.
func readAt(at time.Time) *spannerpb.TransactionSelector {
	readOnly := &spannerpb.TransactionOptions_ReadOnly{
		TimestampBound:      &spannerpb.TransactionOptions_ReadOnly_Strong{Strong: true},
		ReturnReadTimestamp: true,
	}
	if !at.IsZero() {
		exact := timestamppb.New(at)
		readOnly.TimestampBound = &spannerpb.TransactionOptions_ReadOnly_ReadTimestamp{ReadTimestamp: exact}
	}
	return &spannerpb.TransactionSelector{Selector: &spannerpb.TransactionSelector_SingleUse{
		SingleUse: &spannerpb.TransactionOptions{Mode: &spannerpb.TransactionOptions_ReadOnly_{ReadOnly: readOnly}},
	}}
}

func (d *ChangeStreamDao) lowPriority(action string) *spannerpb.RequestOptions {
	return &spannerpb.RequestOptions{Priority: spannerpb.RequestOptions_PRIORITY_LOW, RequestTag: d.config.tag(action)}
}

// executeSQL makes a strong read, unless the request has a transaction.
func (d *ChangeStreamDao) executeSQL(ctx context.Context, request *spannerpb.ExecuteSqlRequest) (*valueStream, error) {
	return d.startCall(ctx, func(c call) (grpc.ClientStream, error) {
		request.Session, request.Transaction = c.session.name, cmp.Or(request.Transaction, strongRead)
		return c.client.ExecuteStreamingSql(c.ctx, request, rawResponses)
	})
}

// selectAll runs a small query, and tries a few times.
func (d *ChangeStreamDao) selectAll(ctx context.Context, request *spannerpb.ExecuteSqlRequest) (result, error) {
	return retry.Do(ctx, retry.StartupAttempts, IsTransient, func() (result, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, catalogTimeout, errNoAnswer)
		defer cancel()
		return d.selectOnce(ctx, request)
	})
}

func (d *ChangeStreamDao) selectOnce(ctx context.Context, request *spannerpb.ExecuteSqlRequest) (result, error) {
	values, err := d.executeSQL(ctx, request)
	if err != nil {
		return result{}, err
	}
	return values.readRows(math.MaxInt)
}

// result is the answer to a query or a table read.
type result struct {
	readTime time.Time
	columns  []changestreams.ColumnType
	rows     []changestreams.Row
	bytes    int
}

// readRows reads to the end, or to the row that reaches maxBytes, and ends the call.
func (s *valueStream) readRows(maxBytes int) (result, error) {
	defer s.end()
	var f firstError
	var row changestreams.Row
	// The metadata comes with the first message, which may have no value.
	value, err := s.next()
	answer := result{readTime: timeOf(s.metadata.GetTransaction().GetReadTimestamp())}
	for _, field := range s.metadata.GetRowType().GetFields() {
		described, err := describeProtoType(field.GetType())
		f.fail(err)
		answer.columns = append(answer.columns, changestreams.ColumnType{Name: field.GetName(), Type: described.code})
	}
	for ; err == nil && f.err == nil; value, err = s.next() {
		if row == nil {
			row = make(changestreams.Row, 0, len(answer.columns))
		}
		column := answer.columns[len(row)]
		row = append(row, changestreams.Col(column.Name, f.columnValue(value, column.Type, 0)))
		answer.bytes += len(value)
		if len(row) == len(answer.columns) {
			answer.rows, row = append(answer.rows, row), nil
		}
		if row == nil && answer.bytes >= maxBytes {
			break
		}
	}
	if !errors.Is(err, errEnd) {
		f.fail(err)
	} else if row != nil {
		f.fail(errEndedInsideRow)
	}
	return answer, f.err
}
