package streamtest

import (
	"context"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"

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
	tx, err := s.transaction(request.GetTransaction())
	if err != nil {
		return nil, err
	}
	v, err := s.selectRows(st, tx.at, s.roles[request.GetSession()])
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(request.GetSql(), javaDialectQuery) {
		v.columns[0].Name = "DIALECT"
	}
	result := v.resultSet()
	result.Metadata.Transaction = tx.description
	return result, nil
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
	tx, err := s.transaction(&spannerpb.TransactionSelector{Selector: begin})
	return tx.description, err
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
