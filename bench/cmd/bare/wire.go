package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/changestreams"
)

// readWire is the limit of reading: it takes a GoogleSQL stream's bytes from gRPC and decodes nothing.
func readWire(ctx context.Context, task protocol.Task) (result protocol.Result, err error) {
	connection, err := grpc.NewClient("passthrough:///"+task.Addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return result, err
	}
	defer connection.Close()
	client := spannerpb.NewSpannerClient(connection)
	session, err := client.CreateSession(ctx, &spannerpb.CreateSessionRequest{Database: task.Database})
	if err != nil {
		return result, err
	}
	counters := make([]insertCounter, len(task.Tokens))
	queries, ctx := errgroup.WithContext(ctx)
	for i, token := range task.Tokens {
		counters[i].CodecV2 = encoding.GetCodecV2(proto.Name)
		request := &spannerpb.ExecuteSqlRequest{Session: session.GetName(), Sql: fmt.Sprintf(
			"SELECT ChangeRecord FROM READ_%s('%s', '%s', '%s', 1000)",
			task.Stream, task.Start.Format(time.RFC3339Nano), task.End.Format(time.RFC3339Nano), token)}
		queries.Go(func() error {
			stream, err := client.ExecuteStreamingSql(ctx, request, grpc.ForceCodecV2(&counters[i]))
			for err == nil {
				_, err = stream.Recv()
			}
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
	}
	err = queries.Wait()
	for _, counter := range counters {
		result.Tally.Count += counter.records
	}
	return result, err
}

// insertCounter is a codec that only searches a message for the one word that each of the workload's records has once.
type insertCounter struct {
	encoding.CodecV2
	records int64
}

func (c *insertCounter) Unmarshal(data mem.BufferSlice, _ any) error {
	message := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer message.Free()
	c.records += int64(bytes.Count(message.ReadOnlyData(), []byte(changestreams.Insert)))
	return nil
}
