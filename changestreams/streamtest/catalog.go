package streamtest

import (
	"slices"
	"strings"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spanbeam/spanbeam/changestreams"
)

type (
	viewRow     = []changestreams.Value
	structField = spannerpb.StructType_Field
)

// view is a table of the information schema, or the result of a query.
type view struct {
	columns []changestreams.ColumnType
	rows    []viewRow
}

// selectRows answers a statement that is not a change stream query.
func (s *Server) selectRows(st statement, at instant, role string) (*view, error) {
	if len(st.from) == 0 && slices.Equal(st.columns, []string{"1"}) {
		one := changestreams.Int64(1)
		return &view{[]changestreams.ColumnType{{Type: one.Type}}, []viewRow{{one}}}, nil
	}
	sc := s.schemaAt(at)
	if sc == nil {
		return nil, status.Error(codes.FailedPrecondition, "The read timestamp is older than the version retention")
	}
	var v *view
	if len(st.from) == 2 && strings.EqualFold(st.from[0], "information_schema") {
		s.usage.CatalogQueries++
		v = sc.view(strings.ToLower(st.from[1]), role)
	}
	if v == nil {
		return nil, invalidArgument("Table not found: %s", strings.Join(st.from, "."))
	}
	filtered := mapSlice(st.where, func(condition namedValue) string { return condition.name })
	if slices.Equal(st.columns, []string{"*"}) {
		st.columns = mapSlice(v.columns, func(c changestreams.ColumnType) string { return c.Name })
	}
	for _, name := range slices.Concat(st.columns, filtered, st.orderBy) {
		if v.index(name) < 0 {
			return nil, invalidArgument("Unrecognized name: %s", name)
		}
	}
	for _, condition := range st.where {
		i := v.index(condition.name)
		differs := func(row viewRow) bool { return !proto.Equal(apiValue(row[i]), condition.value) }
		v.rows = slices.DeleteFunc(v.rows, differs)
	}
	for _, name := range slices.Backward(st.orderBy) {
		v.sortBy(v.index(name))
	}
	return v.project(st.columns), nil
}

func (v *view) index(name string) int {
	return slices.IndexFunc(v.columns, func(c changestreams.ColumnType) bool { return strings.EqualFold(c.Name, name) })
}

func (v *view) sortBy(i int) {
	slices.SortStableFunc(v.rows, func(a, b viewRow) int {
		left, _ := appendKeyPart(nil, a[i])
		right, _ := appendKeyPart(nil, b[i])
		return slices.Compare(left, right)
	})
}

func (v *view) project(names []string) *view {
	return &view{
		columns: mapSlice(names, func(name string) changestreams.ColumnType {
			return changestreams.ColumnType{Name: name, Type: v.columns[v.index(name)].Type}
		}),
		rows: mapSlice(v.rows, func(row viewRow) viewRow {
			return mapSlice(names, func(name string) changestreams.Value { return row[v.index(name)] })
		}),
	}
}

func (v *view) resultSet() *spannerpb.ResultSet {
	return &spannerpb.ResultSet{
		Metadata: &spannerpb.ResultSetMetadata{RowType: rowType(v.columns)},
		Rows: mapSlice(v.rows, func(row viewRow) *structpb.ListValue {
			return &structpb.ListValue{Values: mapSlice(row, apiValue)}
		}),
	}
}

func rowType(columns []changestreams.ColumnType) *spannerpb.StructType {
	return &spannerpb.StructType{Fields: mapSlice(columns, func(c changestreams.ColumnType) *structField {
		return &structField{Name: c.Name, Type: apiType(descriptorOf(c))}
	})}
}
