// Package catalog answers the catalog queries of Debezium's Spanner connector that the simulator's SQL lacks.
// It knows only GoogleSQL, and a stream that watches everything.
package catalog

import (
	"strings"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// rewrite is a query that the simulator can answer in place of one that it cannot.
type rewrite struct {
	// mark is a part of the connector's query that no other has.
	mark, sql string
	// added are the columns that the answer lacks.
	added []constant
}

// constant is a column with one value in every row.
type constant struct {
	name  string
	code  spannerpb.TypeCode
	value *structpb.Value
}

var rewrites = []rewrite{
	{
		mark: "from information_schema.change_streams cs where",
		sql:  "SELECT change_stream_name FROM information_schema.change_streams WHERE change_stream_name = @streamName",
	},
	{
		// A stream that watches everything has no row in the two views that the connector joins.
		mark: "information_schema.change_stream_columns csc",
		sql:  "SELECT `all` FROM information_schema.change_streams WHERE change_stream_name = @streamName",
		added: []constant{
			{"table_name", spannerpb.TypeCode_STRING, structpb.NewNullValue()},
			{"all_columns", spannerpb.TypeCode_BOOL, structpb.NewNullValue()},
			{"column_name", spannerpb.TypeCode_STRING, structpb.NewNullValue()},
		},
	},
	{
		mark: "IF(is_nullable = 'YES', true, false)",
		sql: "SELECT table_name, column_name, spanner_type, ordinal_position " +
			"FROM information_schema.columns WHERE table_schema = ''",
		added: []constant{{"is_nullable", spannerpb.TypeCode_BOOL, structpb.NewBoolValue(true)}},
	},
}

// Wrap answers those queries, and leaves all other calls to the simulator.
func Wrap(simulator spannerpb.SpannerServer) spannerpb.SpannerServer { return service{simulator} }

type service struct{ spannerpb.SpannerServer }

func (s service) ExecuteStreamingSql(
	request *spannerpb.ExecuteSqlRequest, out spannerpb.Spanner_ExecuteStreamingSqlServer,
) error {
	for _, r := range rewrites {
		if strings.Contains(request.GetSql(), r.mark) {
			request = proto.CloneOf(request)
			request.Sql = r.sql
			result, err := s.ExecuteSql(out.Context(), request)
			if err != nil {
				return err
			}
			return out.Send(r.complete(result))
		}
	}
	return s.SpannerServer.ExecuteStreamingSql(request, out)
}

func (r rewrite) complete(result *spannerpb.ResultSet) *spannerpb.PartialResultSet {
	message := &spannerpb.PartialResultSet{Metadata: result.GetMetadata()}
	columns := message.GetMetadata().GetRowType()
	for _, c := range r.added {
		columns.Fields = append(columns.Fields,
			&spannerpb.StructType_Field{Name: c.name, Type: &spannerpb.Type{Code: c.code}})
	}
	for _, row := range result.GetRows() {
		message.Values = append(message.Values, row.GetValues()...)
		for _, c := range r.added {
			message.Values = append(message.Values, c.value)
		}
	}
	return message
}
