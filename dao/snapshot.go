package dao

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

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
	// Bytes is about their size on the wire. A page ends with the row that takes it to 8 MiB.
	Bytes int
	// Last says that none of the rows asked for follows these. If it is false, more may follow.
	Last bool
}

// ReadPage reads the rows that follow the key after, or the first rows if that is nil.
// It is [ChangeStreamDao.ReadRange] with no end and the default limit.
func (d *ChangeStreamDao) ReadPage(
	ctx context.Context, table changestreams.Table, after changestreams.Row,
) (Page, error) {
	return d.ReadRange(ctx, table, after, nil, 0)
}

// ReadRange reads the rows that come after one key, up to and including another, in key order and at low
// priority. A nil key is no bound. It returns at most limit rows, or 2,000 if that is 0. Each page is
// read at the time of its own call, so a table can take longer than Spanner keeps old versions.
//
// If the table is no longer as described, the error matches [ErrSchemaChanged].
func (d *ChangeStreamDao) ReadRange(
	ctx context.Context, table changestreams.Table, after, until changestreams.Row, limit int,
) (Page, error) {
	for _, key := range []changestreams.Row{after, until} {
		if _, err := encodeKey(table, key); key != nil && err != nil {
			return Page{}, err
		}
	}
	return d.ReadKeyRange(ctx, table, KeyRange{After: after, Until: until, Limit: limit})
}

// KeyRange says which rows of a table to read, and how.
type KeyRange struct {
	// After is the key before the first row, and Until the last key. Nil is no bound.
	// A bound with only the first columns of the key stands for every key that begins so.
	After, Until changestreams.Row
	// Limit is the most rows in a page, 2,000 by default. A page also ends with the row
	// that takes it to MaxBytes, 8 MiB by default.
	Limit, MaxBytes int
	// StaleSince, if set, lets the rows be as they were at that time or any later one,
	// so that a replica need not ask its leader. Otherwise they are as they are now.
	StaleSince time.Time
}

// ReadKeyRange reads the first page of a range, as [ChangeStreamDao.ReadRange] does.
func (d *ChangeStreamDao) ReadKeyRange(ctx context.Context, table changestreams.Table, r KeyRange) (Page, error) {
	answer, last, err := d.readKeyRange(ctx, table, r)
	return d.pageOf(table, answer, last), err
}

// FirstKeys returns the keys of the rows that [ChangeStreamDao.ReadKeyRange] would, and reads no other column.
func (d *ChangeStreamDao) FirstKeys(
	ctx context.Context, table changestreams.Table, r KeyRange,
) ([]changestreams.Row, error) {
	table.Values = nil
	answer, _, err := d.readKeyRange(ctx, table, r)
	return answer.rows, err
}

func (d *ChangeStreamDao) readKeyRange(
	ctx context.Context, table changestreams.Table, r KeyRange,
) (answer result, last bool, err error) {
	keys, err := r.keySet(table)
	if err != nil {
		return answer, false, err
	}
	request := &spannerpb.ReadRequest{KeySet: keys, Limit: int64(r.limit())}
	if !r.StaleSince.IsZero() {
		request.Transaction = readAt(time.Time{})
		request.Transaction.GetSingleUse().GetReadOnly().TimestampBound =
			&spannerpb.TransactionOptions_ReadOnly_MinReadTimestamp{MinReadTimestamp: timestamppb.New(r.StaleSince)}
	}
	answer, err = d.readAnswer(ctx, table, request, r.maxBytes())
	return answer, err == nil && answer.bytes < r.maxBytes() && len(answer.rows) < r.limit(), err
}

func (r KeyRange) limit() int    { return cmp.Or(r.Limit, pageRows) }
func (r KeyRange) maxBytes() int { return cmp.Or(r.MaxBytes, pageBytes) }

func (r KeyRange) keySet(table changestreams.Table) (*spannerpb.KeySet, error) {
	if r.Limit < 0 || r.MaxBytes < 0 {
		return nil, fmt.Errorf("the limit of %d rows or %d bytes is negative", r.Limit, r.MaxBytes)
	}
	start, startErr := encodePrefix(table, r.After)
	end, endErr := encodePrefix(table, r.Until)
	span := &spannerpb.KeyRange{
		StartKeyType: &spannerpb.KeyRange_StartOpen{StartOpen: start},
		EndKeyType:   &spannerpb.KeyRange_EndClosed{EndClosed: end},
	}
	if r.After == nil {
		span.StartKeyType = &spannerpb.KeyRange_StartClosed{StartClosed: start}
	}
	return &spannerpb.KeySet{Ranges: []*spannerpb.KeyRange{span}}, cmp.Or(startErr, endErr)
}

// ReadKeys reads those of the given rows that exist, at low priority. If they do not fit in one page, Last is
// false and Rows are the first in key order: ask again for the keys after those. It fails like ReadRange.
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
	page, err := d.read(ctx, table, &spannerpb.ReadRequest{KeySet: set}, pageBytes)
	page.Last = page.Last || err == nil && len(page.Rows) == len(keys)
	return page, err
}

// ReadUnder reads the rows whose keys begin with any of the prefixes, in key order and at low priority, as they were
// at a time, or are now if that is zero. A prefix has the first columns of the table's key, by name and in any
// order, so the key of a parent's row will do. It stops with the row that reaches maxBytes, unless that is 0, and
// Last is then false. It fails like ReadRange.
func (d *ChangeStreamDao) ReadUnder(
	ctx context.Context, table changestreams.Table, prefixes []changestreams.Row, at time.Time, maxBytes int,
) (Page, error) {
	set := &spannerpb.KeySet{}
	for _, prefix := range prefixes {
		encoded, err := encodePrefix(table, prefix)
		if err != nil {
			return Page{}, err
		}
		set.Ranges = append(set.Ranges, &spannerpb.KeyRange{
			StartKeyType: &spannerpb.KeyRange_StartClosed{StartClosed: encoded},
			EndKeyType:   &spannerpb.KeyRange_EndClosed{EndClosed: encoded},
		})
	}
	request := &spannerpb.ReadRequest{KeySet: set, Transaction: readAt(at)}
	return d.read(ctx, table, request, cmp.Or(maxBytes, math.MaxInt))
}

// CountRows counts a table's rows, at low priority. It reads the whole table.
func (d *ChangeStreamDao) CountRows(ctx context.Context, table changestreams.Table) (int64, error) {
	parts := strings.Split(table.Name, ".")
	for i, part := range parts {
		parts[i] = d.stream.Dialect.quote(part)
	}
	answer, err := d.selectOnce(ctx, &spannerpb.ExecuteSqlRequest{
		Sql:            "SELECT COUNT(*) FROM " + strings.Join(parts, "."),
		RequestOptions: d.lowPriority("snapshot"), DirectedReadOptions: d.replicas,
	})
	if err != nil || len(answer.rows) == 0 {
		return 0, d.readFailed(table, cmp.Or(err, changestreams.ErrAbsent))
	}
	return answer.rows[0][0].Value.Int64()
}

// read gives a page whose Last is false if it stopped at maxBytes.
func (d *ChangeStreamDao) read(
	ctx context.Context, table changestreams.Table, request *spannerpb.ReadRequest, maxBytes int,
) (Page, error) {
	answer, err := d.readAnswer(ctx, table, request, maxBytes)
	return d.pageOf(table, answer, err == nil && answer.bytes < maxBytes), err
}

// readAnswer fills in the rest of a request, which is strong unless it says otherwise.
func (d *ChangeStreamDao) readAnswer(
	ctx context.Context, table changestreams.Table, request *spannerpb.ReadRequest, maxBytes int,
) (result, error) {
	request.Table, request.Columns = table.Name, columnNames(table)
	request.Transaction = cmp.Or(request.Transaction, strongRead)
	request.DirectedReadOptions, request.RequestOptions = d.replicas, d.lowPriority("snapshot")
	ctx, cancel := context.WithTimeoutCause(ctx, pageTimeout, errNoAnswer)
	defer cancel()
	values, err := d.startCall(ctx, func(c call) (grpc.ClientStream, error) {
		request.Session = c.session.name
		return c.client.StreamingRead(c.ctx, request, rawResponses)
	})
	if err != nil {
		return result{}, d.readFailed(table, err)
	}
	answer, err := values.readRows(maxBytes)
	if err := cmp.Or(err, checkAnswer(table, answer)); err != nil {
		return result{}, d.readFailed(table, err)
	}
	return answer, nil
}

func columnNames(table changestreams.Table) (names []string) {
	for _, column := range table.Columns() {
		names = append(names, column.Name)
	}
	return names
}

func (d *ChangeStreamDao) pageOf(table changestreams.Table, answer result, last bool) Page {
	page := Page{ReadTime: answer.readTime, Bytes: answer.bytes, Last: last}
	page.Rows = make([]changestreams.Change, len(answer.rows))
	for i, row := range answer.rows {
		n := len(table.Keys)
		page.Rows[i] = changestreams.SnapshotChange(d.stream.Source, table.Name, page.ReadTime, row[:n:n], row[n:])
	}
	return page
}

// checkAnswer also notices a change of type, after which a key that bounds the read may mean another place.
func checkAnswer(table changestreams.Table, answer result) error {
	columns := table.Columns()
	if answer.readTime.IsZero() {
		return errNoReadTimestamp
	}
	if len(answer.columns) != len(columns) {
		return fmt.Errorf("the answer has %d columns of %d", len(answer.columns), len(columns))
	}
	for i, column := range columns {
		if now := answer.columns[i].Type; now != column.Type && isPlainType(now) && isPlainType(column.Type) {
			return fmt.Errorf("%w: column %s was %s, and is %s now", ErrSchemaChanged, column.Name, column.Type, now)
		}
	}
	return nil
}

func (d *ChangeStreamDao) readFailed(table changestreams.Table, err error) error {
	grants := d.stream.Dialect.grantTable(table.Name, d.config.DatabaseRole)
	return fmt.Errorf("reading table %s: %w", table.Name, d.config.advise(err, grants))
}

// encodePrefix gives nil as the empty prefix, which every key has.
func encodePrefix(table changestreams.Table, prefix changestreams.Row) (*structpb.ListValue, error) {
	if len(prefix) > len(table.Keys) {
		return nil, fmt.Errorf("the key of table %s is shorter than a prefix of it", table.Name)
	}
	table.Keys = table.Keys[:len(prefix)]
	return encodeKey(table, prefix)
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
