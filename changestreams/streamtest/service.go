package streamtest

import (
	"context"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spanbeam/spanbeam/internal/retry"
)

// service is the Spanner API. It is apart from Server to keep its methods out of the public API.
type service struct {
	spannerpb.UnimplementedSpannerServer
	server *Server
}

type sqlRequest = spannerpb.ExecuteSqlRequest

// Older Java clients ask for the dialect with a UNION that begins like this.
const javaDialectQuery = "SELECT 'POSTGRESQL' AS DIALECT"

func (v *service) ExecuteStreamingSql(request *sqlRequest, out spannerpb.Spanner_ExecuteStreamingSqlServer) error {
	st, err := v.parse(request)
	if err != nil {
		return err
	}
	if st.isCall {
		return v.server.serveStream(request, st, out)
	}
	result, err := v.server.execute(request, st)
	if err != nil {
		return err
	}
	message := &spannerpb.PartialResultSet{Metadata: result.GetMetadata()}
	for _, row := range result.GetRows() {
		message.Values = append(message.Values, row.GetValues()...)
	}
	return out.Send(message)
}

func (v *service) ExecuteSql(_ context.Context, request *sqlRequest) (*spannerpb.ResultSet, error) {
	st, err := v.parse(request)
	if err != nil {
		return nil, err
	}
	if st.isCall {
		return nil, invalidArgument("Change stream queries are not supported for the ExecuteSql API")
	}
	return v.server.execute(request, st)
}

func (v *service) parse(request *sqlRequest) (statement, error) {
	if strings.HasPrefix(request.GetSql(), javaDialectQuery) {
		request = &sqlRequest{Sql: "SELECT option_value FROM information_schema.database_options"}
	}
	return parseSQL(request, v.server.config.Postgres)
}

func (s *Server) execute(request *sqlRequest, st statement) (*spannerpb.ResultSet, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit(request.GetSession()); err != nil {
		return nil, err
	}
	v, err := s.selectRows(st)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(request.GetSql(), javaDialectQuery) {
		v.columns[0].Name = "DIALECT"
	}
	result := v.resultSet()
	result.Metadata.Transaction, err = s.transaction(request.GetTransaction())
	return result, err
}

func (v *service) BeginTransaction(
	_ context.Context, request *spannerpb.BeginTransactionRequest,
) (*spannerpb.Transaction, error) {
	s := v.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.admit(request.GetSession()); err != nil {
		return nil, err
	}
	begin := &spannerpb.TransactionSelector_Begin{Begin: request.GetOptions()}
	return s.transaction(&spannerpb.TransactionSelector{Selector: begin})
}

// transaction returns what a result says of its transaction, if anything. Every read sees the present.
func (s *Server) transaction(selector *spannerpb.TransactionSelector) (*spannerpb.Transaction, error) {
	options, begins := selector.GetSingleUse(), selector.GetBegin() != nil
	if begins {
		options = selector.GetBegin()
	}
	readOnly := options.GetReadOnly()
	switch {
	case options != nil && readOnly == nil:
		return nil, status.Error(codes.Unimplemented, "The simulator has only read-only transactions")
	case readOnly.GetReadTimestamp() != nil || readOnly.GetExactStaleness() != nil:
		return nil, status.Error(codes.FailedPrecondition, "The simulator cannot read at an exact timestamp")
	}
	transaction := &spannerpb.Transaction{ReadTimestamp: timestamppb.New(s.clock.read().time())}
	if begins {
		transaction.Id = []byte("read-only")
	} else if !readOnly.GetReturnReadTimestamp() {
		return nil, nil
	}
	return transaction, nil
}

// await returns once the server's clock has reached a time.
func (s *Server) await(ctx context.Context, at instant) error {
	for {
		s.mu.Lock()
		now := s.clock.now()
		if now >= at {
			s.clock.seal(at)
		}
		s.mu.Unlock()
		if err := retry.Sleep(ctx, time.Duration(at-now)); err != nil || now >= at {
			return err
		}
	}
}
