package dao

import (
	"context"
	"errors"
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
	return d.connections.stream(ctx, func(c call) (grpc.ClientStream, error) {
		request.Session = c.session.name
		return c.client.ExecuteStreamingSql(c.ctx, request, rawResponses)
	})
}

// selectText runs a small query, and returns its values as text and its read timestamp.
func (d *ChangeStreamDao) selectText(ctx context.Context, sql string) (rows [][]string, at time.Time, err error) {
	at, err = retry.Do(ctx, retry.StartupAttempts, IsTransient, func() (time.Time, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, catalogTimeout, errNoAnswer)
		defer cancel()
		values, err := d.executeSQL(ctx, &spannerpb.ExecuteSqlRequest{
			Sql: sql, Transaction: strongRead, RequestOptions: &spannerpb.RequestOptions{RequestTag: d.connections.config.tag("catalog")},
		})
		if err != nil {
			return time.Time{}, err
		}
		rows = nil
		return values.readRows(func(row changestreams.Row, _ int) bool {
			texts := make([]string, len(row))
			for i, column := range row {
				texts[i] = column.Value.Text
			}
			rows = append(rows, texts)
			return true
		})
	})
	return rows, at, err
}

// readRows visits rows until told to stop, ends the call, and returns the read timestamp.
func (s *valueStream) readRows(visit func(row changestreams.Row, bytes int) bool) (time.Time, error) {
	defer s.end()
	var f firstError
	var columns []changestreams.ColumnType
	var row changestreams.Row
	for bytes := 0; f.err == nil; {
		value, err := s.next()
		if errors.Is(err, errEnd) {
			if row != nil {
				f.fail(errEndedInsideRow)
			}
			break
		}
		if err != nil {
			return time.Time{}, err
		}
		if columns == nil {
			for _, column := range s.metadata.GetRowType().GetFields() {
				described, err := describeProtoType(column.GetType())
				f.fail(err)
				columns = append(columns, changestreams.ColumnType{Name: column.GetName(), Type: described.code})
			}
		}
		if row == nil {
			row, bytes = make(changestreams.Row, 0, len(columns)), 0
		}
		column := columns[len(row)]
		row, bytes = append(row, changestreams.Col(column.Name, f.columnValue(value, column.Type, 0))), bytes+len(value)
		if len(row) == len(columns) && f.err == nil {
			if !visit(row, bytes) {
				break
			}
			row = nil
		}
	}
	return timeOf(s.metadata.GetTransaction().GetReadTimestamp()), f.err
}
