package streamtest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// rawClient shows the messages and failures that Google's client hides.
type rawClient struct {
	spannerpb.SpannerClient
	conn    *grpc.ClientConn
	ctx     context.Context
	session string
	// call is the SQL, with verbs for its arguments.
	call string
}

func dial(t testing.TB, server *streamtest.Server) rawClient {
	conn, err := grpc.NewClient("passthrough:///"+server.Addr(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	testenv.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	client := spannerpb.NewSpannerClient(conn)
	session, err := client.CreateSession(t.Context(), &spannerpb.CreateSessionRequest{Database: server.Database()})
	testenv.Check(t, err)
	return rawClient{client, conn, t.Context(), session.GetName(), "SELECT * FROM READ_Changes(%s, %s, %s, 300000)"}
}

func (c rawClient) request(q span) *spannerpb.ExecuteSqlRequest {
	literal := func(text string, isNull bool) string {
		return map[bool]string{false: "'" + text + "'", true: "NULL"}[isNull]
	}
	return &spannerpb.ExecuteSqlRequest{Session: c.session, Sql: fmt.Sprintf(c.call,
		literal(q.start.UTC().Format(time.RFC3339Nano), false),
		literal(q.end.UTC().Format(time.RFC3339Nano), q.end.IsZero()), literal(q.token, q.token == ""))}
}

func (c rawClient) query(q span) (messages []*spannerpb.PartialResultSet, err error) {
	stream, err := c.ExecuteStreamingSql(c.ctx, c.request(q))
	for err == nil {
		var message *spannerpb.PartialResultSet
		message, err = stream.Recv()
		if err == nil {
			messages = append(messages, message)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return messages, err
}
