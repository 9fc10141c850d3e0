// Package throttle caps how fast the simulator answers each call, as one Spanner server caps a query or a read.
package throttle

import (
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// credit is how far a call may fall behind its pace and still catch up. It makes up for sleeps that last too long.
const credit = 10 * time.Millisecond

// Cap applies to each query and each read by itself. The zero Cap slows nothing.
type Cap struct{ bytesPerSecond atomic.Int64 }

// Set changes the rate of later calls. Zero lifts the cap.
func (c *Cap) Set(bytesPerSecond int) { c.bytesPerSecond.Store(int64(bytesPerSecond)) }

// Wrap puts the cap in front of the simulator.
func (c *Cap) Wrap(simulator spannerpb.SpannerServer) spannerpb.SpannerServer {
	return &service{simulator, c}
}

type service struct {
	spannerpb.SpannerServer
	limit *Cap
}

type results = spannerpb.Spanner_ExecuteStreamingSqlServer

func (s *service) ExecuteStreamingSql(request *spannerpb.ExecuteSqlRequest, out results) error {
	return s.SpannerServer.ExecuteStreamingSql(request, s.limit.pace(out))
}

func (s *service) StreamingRead(request *spannerpb.ReadRequest, out spannerpb.Spanner_StreamingReadServer) error {
	return s.SpannerServer.StreamingRead(request, s.limit.pace(out))
}

func (c *Cap) pace(out results) results {
	rate := c.bytesPerSecond.Load()
	if rate == 0 {
		return out
	}
	return &paced{results: out, rate: rate, due: time.Now()}
}

type paced struct {
	results
	rate int64
	due  time.Time
}

func (p *paced) Send(message *spannerpb.PartialResultSet) error { return p.SendMsg(message) }

// SendMsg waits before it sends, or else a call of one message would be free.
func (p *paced) SendMsg(message any) error {
	size, err := sizeOf(message)
	if err != nil {
		return err
	}
	if earliest := time.Now().Add(-credit); p.due.Before(earliest) {
		p.due = earliest
	}
	p.due = p.due.Add(time.Duration(int64(size) * int64(time.Second) / p.rate))
	select {
	case <-time.After(time.Until(p.due)):
		return p.results.SendMsg(message)
	case <-p.Context().Done():
		return status.FromContextError(p.Context().Err()).Err()
	}
}

func sizeOf(message any) (int, error) {
	if message, ok := message.(proto.Message); ok {
		return proto.Size(message), nil
	}
	// The simulator sends what it has already encoded as a pointer to bytes, of a type that it does not export.
	if encoded := reflect.Indirect(reflect.ValueOf(message)); encoded.Kind() == reflect.Slice {
		return encoded.Len(), nil
	}
	return 0, fmt.Errorf("the size of a %T is unknown, so it cannot be capped", message)
}
