package dao

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spanbeam/spanbeam/changestreams"
)

const (
	pageRows  = 2000
	pageBytes = 8 << 20
	// pageTimeout ends a read that has gone silent.
	pageTimeout = 5 * time.Minute
)

// Page is rows of one table, in primary key order, as they were at one instant.
type Page struct {
	ReadTime time.Time
	// Rows are snapshot changes at ReadTime.
	Rows []changestreams.Change
	// Last says that no row follows these.
	Last bool
}

// ReadPage reads the rows that follow the key after, or the first rows if that
// is nil, at low priority. Each page is read at the time of its own call, so a
// table can take longer than Spanner keeps old versions.
func (d *ChangeStreamDao) ReadPage(
	ctx context.Context, table changestreams.Table, after changestreams.Row,
) (Page, error) {
	keys := &spannerpb.KeySet{All: true}
	if after != nil {
		start, err := encodeKey(table, after)
		if err != nil {
			return Page{}, err
		}
		keys = &spannerpb.KeySet{Ranges: []*spannerpb.KeyRange{{
			StartKeyType: &spannerpb.KeyRange_StartOpen{StartOpen: start},
			EndKeyType:   &spannerpb.KeyRange_EndClosed{EndClosed: &structpb.ListValue{}},
		}}}
	}
	return d.read(ctx, table, keys, pageRows, pageBytes)
}

// ReadKeys reads those of the given rows that exist, at low priority.
func (d *ChangeStreamDao) ReadKeys(
	ctx context.Context, table changestreams.Table, keys []changestreams.Row,
) (Page, error) {
	set := &spannerpb.KeySet{}
	for _, key := range keys {
		encoded, err := encodeKey(table, key)
		if err != nil {
			return Page{}, err
		}
		set.Keys = append(set.Keys, encoded)
	}
	return d.read(ctx, table, set, 0, math.MaxInt)
}

// CountRows counts a table's rows, at low priority. It reads the whole table.
func (d *ChangeStreamDao) CountRows(ctx context.Context, table changestreams.Table) (int64, error) {
	parts := strings.Split(table.Name, ".")
	for i, part := range parts {
		parts[i] = "`" + part + "`"
		if d.stream.Dialect == PostgreSQL {
			parts[i] = quotePostgres(part)
		} else if !identifier.MatchString(part) {
			return 0, fmt.Errorf("%q is not the name of a table", table.Name)
		}
	}
	sql := "SELECT COUNT(*) FROM " + strings.Join(parts, ".")
	values, err := d.executeSQL(ctx, &spannerpb.ExecuteSqlRequest{Sql: sql, RequestOptions: d.snapshotOptions()})
	if err != nil {
		return 0, err
	}
	answer, err := values.readRows(math.MaxInt)
	if err != nil || len(answer.rows) == 0 {
		return 0, cmp.Or(err, changestreams.ErrAbsent)
	}
	return answer.rows[0][0].Value.Int64()
}

func (d *ChangeStreamDao) snapshotOptions() *spannerpb.RequestOptions {
	return &spannerpb.RequestOptions{
		Priority: spannerpb.RequestOptions_PRIORITY_LOW, RequestTag: d.config.tag("snapshot"),
	}
}

// read stops after maxRows, unless that is 0, or with the row that reaches maxBytes.
func (d *ChangeStreamDao) read(
	ctx context.Context, table changestreams.Table, keys *spannerpb.KeySet, maxRows, maxBytes int,
) (Page, error) {
	request := &spannerpb.ReadRequest{
		Transaction: strongRead, Table: table.Name, KeySet: keys, Limit: int64(maxRows),
		DirectedReadOptions: d.replicas, RequestOptions: d.snapshotOptions(),
	}
	for _, column := range table.Columns() {
		request.Columns = append(request.Columns, column.Name)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, pageTimeout, errNoAnswer)
	defer cancel()
	values, err := d.startCall(ctx, func(c call) (grpc.ClientStream, error) {
		request.Session = c.session.name
		return c.client.StreamingRead(c.ctx, request, rawResponses)
	})
	var answer result
	if err == nil {
		answer, err = values.readRows(maxBytes)
	}
	if err == nil && (answer.readTime.IsZero() || len(answer.rows) > 0 && len(answer.rows[0]) != len(request.Columns)) {
		err = errors.New("the answer lacks its read timestamp or some columns")
	}
	if err != nil {
		return Page{}, fmt.Errorf("reading table %s: %w", table.Name, err)
	}
	page := Page{ReadTime: answer.readTime, Rows: make([]changestreams.Change, len(answer.rows))}
	page.Last = answer.bytes < maxBytes && (maxRows == 0 || len(answer.rows) < maxRows)
	for i, row := range answer.rows {
		n := len(table.Keys)
		page.Rows[i] = changestreams.SnapshotChange(d.stream.Source, table.Name, page.ReadTime, row[:n:n], row[n:])
	}
	return page, nil
}

func encodeKey(table changestreams.Table, key changestreams.Row) (*structpb.ListValue, error) {
	encoded := &structpb.ListValue{}
	for _, column := range table.Keys {
		part := structpb.NewNullValue()
		switch value := key.Get(column.Name).Canonical(); value.Form {
		case changestreams.FormString:
			part = structpb.NewStringValue(value.Text)
		case changestreams.FormLiteral:
			if err := part.UnmarshalJSON([]byte(value.Text)); err != nil {
				return nil, fmt.Errorf("key column %s.%s: %w", table.Name, column.Name, changestreams.ErrMalformed)
			}
		case changestreams.FormAbsent:
			return nil, fmt.Errorf("a key of table %s lacks column %s", table.Name, column.Name)
		}
		encoded.Values = append(encoded.Values, part)
	}
	return encoded, nil
}
