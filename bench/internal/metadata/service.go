package metadata

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Transactions hold no state here, so they can share an id.
var (
	transactionID = []byte("read-write")
	precommit     = &spannerpb.MultiplexedSessionPrecommitToken{PrecommitToken: transactionID}
)

// Wrap answers the calls that concern the table, and leaves the rest to the simulator.
func (t *Table) Wrap(simulator spannerpb.SpannerServer) spannerpb.SpannerServer {
	return &service{simulator, t}
}

type service struct {
	spannerpb.SpannerServer
	table *Table
}

type resultStream = grpc.ServerStreamingServer[spannerpb.PartialResultSet]

func (s *service) ExecuteStreamingSql(
	request *spannerpb.ExecuteSqlRequest, out spannerpb.Spanner_ExecuteStreamingSqlServer,
) error {
	columns, rows := s.table.query(request.GetRequestOptions().GetRequestTag(), request.GetParams().GetFields())
	if columns == nil {
		return s.SpannerServer.ExecuteStreamingSql(request, out)
	}
	return send(out, request.GetTransaction(), columns, rows)
}

// query returns no columns for a tag that is not one of the connector's.
func (t *Table) query(tag string, params row) ([]*spannerpb.StructType_Field, []row) {
	createdAfter := func(r row) bool { return r.time(createdColumn).After(params.time("timestamp")) }
	switch strings.TrimPrefix(tag, "query=") {
	case "checkTableExists", "findAllTableIndexes":
		// Only a table that did not exist gets its first row.
		return []*spannerpb.StructType_Field{column("name", spannerpb.TypeCode_STRING)}, nil
	case "getPartition", "getPartitionMetadataRowForGivenPartitionToken":
		return allColumns, t.where(func(r row) bool { return r.text(tokenColumn) == params.text("partition") })
	case "getAllPartitionsCreatedAfter":
		return allColumns, t.where(createdAfter)
	case "countPartitionsCreatedAfter":
		count := structpb.NewStringValue(strconv.Itoa(len(t.where(createdAfter))))
		return []*spannerpb.StructType_Field{column("count", spannerpb.TypeCode_INT64)}, []row{{"count": count}}
	case "getUnfinishedMinWatermarkFrom":
		columns := []*spannerpb.StructType_Field{timeColumn("min_watermark")}
		return columns, []row{{"min_watermark": t.leastWatermark(params)}}
	case "getPartitionsMatchingState=CREATED", "getPartitionsMatchingState=SCHEDULED":
		tokens := params["partitionTokens"].GetListValue().GetValues()
		return allColumns, t.where(func(r row) bool {
			return r.text(stateColumn) == params.text("state") && r.isAmong(tokens)
		})
	default:
		return nil, nil
	}
}

func (r row) isAmong(tokens []*structpb.Value) bool {
	return slices.ContainsFunc(tokens, func(token *structpb.Value) bool {
		return token.GetStringValue() == r.text(tokenColumn)
	})
}

func (t *Table) leastWatermark(params row) *structpb.Value {
	unfinished := t.where(func(r row) bool {
		return r.text(stateColumn) != params.text("state") && !r.time(watermarkColumn).Before(params.time("since"))
	})
	if len(unfinished) == 0 {
		return nil
	}
	return slices.MinFunc(unfinished, func(a, b row) int {
		return a.time(watermarkColumn).Compare(b.time(watermarkColumn))
	})[watermarkColumn]
}

// StreamingRead serves the connector's only read, that of one partition's watermark.
func (s *service) StreamingRead(request *spannerpb.ReadRequest, out spannerpb.Spanner_StreamingReadServer) error {
	if !strings.HasPrefix(request.GetTable(), "Metadata_") {
		return s.SpannerServer.StreamingRead(request, out)
	}
	rows := s.table.where(func(r row) bool {
		return slices.ContainsFunc(request.GetKeySet().GetKeys(), func(key *structpb.ListValue) bool {
			return r.isAmong(key.GetValues())
		})
	})
	return send(out, request.GetTransaction(), []*spannerpb.StructType_Field{timeColumn(watermarkColumn)}, rows)
}

func send(
	out resultStream, transaction *spannerpb.TransactionSelector, columns []*spannerpb.StructType_Field, rows []row,
) error {
	message := &spannerpb.PartialResultSet{
		Metadata: &spannerpb.ResultSetMetadata{RowType: &spannerpb.StructType{Fields: columns}},
	}
	if transaction.GetBegin() != nil {
		message.Metadata.Transaction, message.PrecommitToken = &spannerpb.Transaction{Id: transactionID}, precommit
	}
	for _, r := range rows {
		for _, c := range columns {
			message.Values = append(message.Values, cmp.Or(r[c.GetName()], structpb.NewNullValue()))
		}
	}
	return out.Send(message)
}

func (s *service) BeginTransaction(
	ctx context.Context, request *spannerpb.BeginTransactionRequest,
) (*spannerpb.Transaction, error) {
	if request.GetOptions().GetReadWrite() == nil {
		return s.SpannerServer.BeginTransaction(ctx, request)
	}
	return &spannerpb.Transaction{Id: transactionID, PrecommitToken: precommit}, nil
}

func (s *service) Commit(_ context.Context, request *spannerpb.CommitRequest) (*spannerpb.CommitResponse, error) {
	at, err := s.table.commit(request.GetMutations())
	return &spannerpb.CommitResponse{CommitTimestamp: timestamppb.New(at)}, err
}

func (s *service) Rollback(context.Context, *spannerpb.RollbackRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, nil
}
