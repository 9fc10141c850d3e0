package streamtest_test

import (
	"errors"
	"io"
	"testing"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/types/known/structpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func benchServer(b *testing.B, config streamtest.Config) *streamtest.Server {
	config.WireOnly = true
	s, err := streamtest.Start(config)
	testenv.Check(b, err)
	b.Cleanup(s.Close)
	return s
}

// discard keeps the client's decoding out of the measurement.
type discard struct{ encoding.CodecV2 }

func (discard) Unmarshal(mem.BufferSlice, any) error { return nil }

// BenchmarkServeBacklog counts the receiving end of the connection too.
func BenchmarkServeBacklog(b *testing.B) {
	s := benchServer(b, streamtest.Config{})
	backlog := span{token: s.Partitions()[0], start: s.Now(), end: s.FillShop(streamtest.Shop{}, 30_000)}
	raw, records := dial(b, s), 0
	messages, err := raw.query(backlog)
	testenv.Check(b, err)
	for _, message := range messages {
		records += len(message.GetValues())
	}
	for b.Loop() {
		stream, err := raw.ExecuteStreamingSql(b.Context(), raw.request(backlog), skipDecoding)
		drain(b, stream, err)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*records), "ns/record")
}

func BenchmarkFillShop(b *testing.B) {
	benchServer(b, streamtest.Config{}).FillShop(streamtest.Shop{}, b.N)
}

// BenchmarkCommitToReader is the latency of one partition while 10,000 others have an idle query.
func BenchmarkCommitToReader(b *testing.B) {
	s := benchServer(b, streamtest.Config{Partitions: 10_001, MaxCallsPerConnection: 10_001})
	raw, start := dial(b, s), s.Now()
	var stream spannerpb.Spanner_ExecuteStreamingSqlClient
	var token string
	for _, token = range s.Partitions() {
		var err error
		stream, err = raw.ExecuteStreamingSql(b.Context(), raw.request(span{token: token, start: start}))
		testenv.Check(b, err)
		testenv.Check(b, stream.RecvMsg(&spannerpb.PartialResultSet{}))
	}
	record := insert(1)
	for b.Loop() {
		record.CommitTimestamp = s.Commit()
		s.Append(token, record)
		testenv.Check(b, stream.RecvMsg(&spannerpb.PartialResultSet{}))
	}
}

// BenchmarkReadTable pages through a million rows.
func BenchmarkReadTable(b *testing.B) {
	const rows, page = 1_000_000, 1000
	s := benchServer(b, streamtest.Config{Tables: keyedTable(cs.TypeInt64)})
	for id := range int64(rows) {
		s.SeedRows("t", cs.Row{cs.Col("id", cs.Int64(id))})
	}
	raw, after := dial(b, s), int64(0)
	for b.Loop() {
		after = (after + page) % (rows - page)
		key := &structpb.ListValue{Values: []*structpb.Value{structpb.NewStringValue(cs.Int64(after).Text)}}
		stream, err := raw.StreamingRead(b.Context(), &spannerpb.ReadRequest{
			Session: raw.session, Table: "t", Columns: []string{"id"}, Limit: page,
			KeySet: &spannerpb.KeySet{Ranges: []*spannerpb.KeyRange{{
				StartKeyType: &spannerpb.KeyRange_StartOpen{StartOpen: key},
				EndKeyType:   &spannerpb.KeyRange_EndClosed{EndClosed: &structpb.ListValue{}},
			}}},
		}, skipDecoding)
		drain(b, stream, err)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*page), "ns/row")
}

var skipDecoding = grpc.ForceCodecV2(discard{encoding.GetCodecV2(proto.Name)})

func drain(b *testing.B, stream grpc.ClientStream, err error) {
	for err == nil {
		err = stream.RecvMsg(&spannerpb.PartialResultSet{})
	}
	if !errors.Is(err, io.EOF) {
		b.Fatal(err)
	}
}
