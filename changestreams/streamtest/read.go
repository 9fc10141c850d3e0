package streamtest

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// snapshot is the rows of one read, as they were at its timestamp.
type snapshot struct {
	metadata *spannerpb.ResultSetMetadata
	columns  []tableColumn
	rows     []cells
	random   randomSource
}

// keySpan is the encoded keys from first up to, but without, limit.
type keySpan struct{ first, limit string }

func (v *service) StreamingRead(request *spannerpb.ReadRequest, out spannerpb.Spanner_StreamingReadServer) error {
	s := v.server
	bound := request.GetTransaction().GetSingleUse().GetReadOnly()
	if least := cmp.Or(bound.GetMinReadTimestamp(), bound.GetReadTimestamp()); least != nil {
		if err := s.await(out.Context(), instantOf(least.AsTime())); err != nil {
			return status.FromContextError(err).Err()
		}
	}
	read, err := s.snapshot(request)
	if err != nil {
		return err
	}
	// There are no resume tokens, since the snapshot does not outlive the call.
	sender := &sender{out: out, metadata: marshal(read.metadata), faults: &s.config.Faults, random: read.random}
	for _, row := range read.rows {
		for i := range read.columns {
			if err := sender.add(wireColumn(read.columns[i].valueIn(row))); err != nil {
				return err
			}
		}
	}
	return sender.finish()
}

func (s *Server) snapshot(request *spannerpb.ReadRequest) (read snapshot, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit(request.GetSession()); err != nil {
		return read, err
	}
	tx, err := s.transaction(request.GetTransaction())
	t := s.schema.table(request.GetTable())
	switch {
	case err != nil:
		return read, err
	case t == nil:
		return read, status.Errorf(codes.NotFound, "Table not found: %s", request.GetTable())
	case request.GetIndex() != "":
		return read, status.Errorf(codes.NotFound, "Index not found on table %s: %s", t.name, request.GetIndex())
	case request.GetLimit() < 0:
		return read, invalidArgument("Limit must not be negative")
	}
	for _, name := range request.GetColumns() {
		i := t.columnIndex(name)
		if i < 0 || t.columns[i].pending {
			return read, status.Errorf(codes.NotFound, "Column not found in table %s: %s", t.name, name)
		}
		read.columns = append(read.columns, t.columns[i])
	}
	if err := s.schema.accessOf(s.roles[request.GetSession()]).checkRead(&s.config, t, read.columns); err != nil {
		return read, err
	}
	spans, err := t.spans(request.GetKeySet())
	if err != nil {
		return read, err
	}
	if !tx.exact {
		read.rows = t.scan(spans, int(request.GetLimit()))
	} else if err := s.checkVersion(t, read.columns, s.clock.seal(tx.at)); err != nil {
		return read, err
	} else {
		read.rows = t.scanAt(spans, int(request.GetLimit()), tx.at)
	}
	if read.rows, err = partitionOf(request, read.rows); err != nil {
		return read, err
	}
	if request.GetDataBoostEnabled() {
		s.usage.RowsBoosted += len(read.rows)
	}
	types := mapSlice(read.columns, func(c tableColumn) changestreams.ColumnType { return c.ColumnType })
	read.metadata = &spannerpb.ResultSetMetadata{RowType: rowType(types), Transaction: tx.description}
	read.random = s.randomForCall()
	s.usage.TableReads++
	s.usage.RowsRead += len(read.rows)
	return read, nil
}

func (t *table) scan(spans []keySpan, limit int) (rows []cells) {
	for _, row := range t.within(spans, limit) {
		rows = append(rows, row)
	}
	return rows
}

// within yields each row once and in key order, however the spans overlap. A limit of 0 is none.
func (t *table) within(spans []keySpan, limit int) iter.Seq2[string, cells] {
	slices.SortFunc(spans, func(a, b keySpan) int { return strings.Compare(a.first, b.first) })
	return func(yield func(string, cells) bool) {
		scanned, n := "", 0
		for _, span := range spans {
			for key, row := range t.rows.from(max(span.first, scanned)) {
				if key >= span.limit {
					break
				}
				if n++; !yield(key, row) || n == limit {
					return
				}
			}
			scanned = max(scanned, span.limit)
		}
	}
}

func (t *table) spans(keys *spannerpb.KeySet) ([]keySpan, error) {
	if keys.GetAll() {
		return []keySpan{{"", afterPrefix}}, nil
	}
	var spans []keySpan
	for _, key := range keys.GetKeys() {
		if len(key.GetValues()) != len(t.key) {
			return nil, t.wrongKeySize(key)
		}
		first, err := t.bound(key, nil)
		if err != nil {
			return nil, err
		}
		spans = append(spans, keySpan{first, first + afterPrefix})
	}
	for _, r := range keys.GetRanges() {
		if r.GetStartKeyType() == nil || r.GetEndKeyType() == nil {
			return nil, invalidArgument("A key range needs both a start and an end")
		}
		first, err := t.bound(r.GetStartClosed(), r.GetStartOpen())
		if err != nil {
			return nil, err
		}
		limit, err := t.bound(r.GetEndOpen(), r.GetEndClosed())
		if err != nil {
			return nil, err
		}
		spans = append(spans, keySpan{first, limit})
	}
	return spans, nil
}

// bound encodes the place just before, or else just after, all keys with a prefix.
func (t *table) bound(before, after *structpb.ListValue) (string, error) {
	prefix, suffix := before, ""
	if after != nil {
		prefix, suffix = after, afterPrefix
	}
	if len(prefix.GetValues()) > len(t.key) {
		return "", t.wrongKeySize(prefix)
	}
	var key []byte
	for i, part := range prefix.GetValues() {
		column := t.columns[t.key[i]]
		longer, err := column.appendKey(key, columnValue(part))
		if err != nil {
			return "", status.Errorf(codes.FailedPrecondition, "Invalid value for key column %s: %v", column.Name, err)
		}
		key = longer
	}
	return string(key) + suffix, nil
}

func (t *table) wrongKeySize(key *structpb.ListValue) error {
	return status.Errorf(codes.FailedPrecondition, "Wrong number of key parts for %s. Expected: %d. Got: %d",
		t.name, len(t.key), len(key.GetValues()))
}

// columnValue is the reverse of apiValue, for scalars. It cannot tell the column's type.
func columnValue(v *structpb.Value) changestreams.Value {
	switch kind := v.GetKind().(type) {
	case *structpb.Value_StringValue:
		return changestreams.String(kind.StringValue)
	case *structpb.Value_BoolValue:
		return changestreams.Bool(kind.BoolValue)
	case *structpb.Value_NumberValue:
		return changestreams.Float64(kind.NumberValue)
	default:
		return changestreams.Null("")
	}
}
