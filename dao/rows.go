package dao

import (
	"context"
	"errors"
	"math"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/retry"
)

const catalogTimeout = 30 * time.Second

var strongRead = &spannerpb.TransactionSelector{Selector: &spannerpb.TransactionSelector_SingleUse{
	SingleUse: &spannerpb.TransactionOptions{Mode: &spannerpb.TransactionOptions_ReadOnly_{
		ReadOnly: &spannerpb.TransactionOptions_ReadOnly{
			TimestampBound:      &spannerpb.TransactionOptions_ReadOnly_Strong{Strong: true},
			ReturnReadTimestamp: true,
		},
	}},
}}

func (d *ChangeStreamDao) executeSQL(ctx context.Context, request *spannerpb.ExecuteSqlRequest) (*valueStream, error) {
	return d.startCall(ctx, func(c call) (grpc.ClientStream, error) {
		request.Session, request.Transaction = c.session.name, strongRead
		return c.client.ExecuteStreamingSql(c.ctx, request, rawResponses)
	})
}

// selectText runs a small query, and returns its values as text and its read timestamp.
func (d *ChangeStreamDao) selectText(ctx context.Context, sql string) ([][]string, time.Time, error) {
	answer, err := retry.Do(ctx, retry.StartupAttempts, IsTransient, func() (result, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, catalogTimeout, errNoAnswer)
		defer cancel()
		options := &spannerpb.RequestOptions{RequestTag: d.config.tag("catalog")}
		values, err := d.executeSQL(ctx, &spannerpb.ExecuteSqlRequest{Sql: sql, RequestOptions: options})
		if err != nil {
			return result{}, err
		}
		return values.readRows(math.MaxInt)
	})
	rows := make([][]string, len(answer.rows))
	for i, row := range answer.rows {
		for _, column := range row {
			rows[i] = append(rows[i], column.Value.Text)
		}
	}
	return rows, answer.readTime, err
}

// result is the answer to a query or a table read.
type result struct {
	readTime time.Time
	rows     []changestreams.Row
	bytes    int
}

// readRows reads to the end, or to the row that reaches maxBytes, and ends the call.
func (s *valueStream) readRows(maxBytes int) (result, error) {
	defer s.end()
	var f firstError
	var answer result
	var columns []changestreams.ColumnType
	var row changestreams.Row
	for f.err == nil && (row != nil || answer.bytes < maxBytes) {
		value, err := s.next()
		if errors.Is(err, errEnd) && row == nil {
			break
		} else if errors.Is(err, errEnd) {
			return result{}, errEndedInsideRow
		} else if err != nil {
			return result{}, err
		}
		if columns == nil {
			for _, column := range s.metadata.GetRowType().GetFields() {
				described, err := describeProtoType(column.GetType())
				f.fail(err)
				columns = append(columns, changestreams.ColumnType{Name: column.GetName(), Type: described.code})
			}
		}
		if row == nil {
			row = make(changestreams.Row, 0, len(columns))
		}
		column := columns[len(row)]
		row = append(row, changestreams.Col(column.Name, f.columnValue(value, column.Type, 0)))
		answer.bytes += len(value)
		if len(row) == len(columns) {
			answer.rows, row = append(answer.rows, row), nil
		}
	}
	answer.readTime = timeOf(s.metadata.GetTransaction().GetReadTimestamp())
	return answer, f.err
}
