package dao

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

const maxValueBytes = 1 << 30

// errEnd is a result's clean end. It is not io.EOF, since JSON that is cut short ends in that too.
var errEnd = errors.New("no more values")

// The fields of spannerpb.PartialResultSet.
const (
	metadataField = 1
	valuesField   = 2
	chunkedField  = varint | 3
)

// rawCodec returns responses as bytes, undecoded.
type rawCodec struct{ encoding.CodecV2 }

var rawResponses = gax.WithGRPCOptions(grpc.ForceCodecV2(rawCodec{encoding.GetCodecV2(protocodec.Name)}))

// Name is empty because any other would change the call's content type.
func (rawCodec) Name() string { return "" }

func (rawCodec) Unmarshal(data mem.BufferSlice, target any) error {
	// Unlike data.Materialize, Join does not clear the memory first.
	pieces := make([][]byte, 0, 32)
	for _, buffer := range data {
		pieces = append(pieces, buffer.ReadOnlyData())
	}
	*target.(*[]byte) = bytes.Join(pieces, nil)
	return nil
}

type sendFunc func(call) (grpc.ClientStream, error)

// valueStream turns PartialResultSets into whole values, each an encoded google.protobuf.Value.
type valueStream struct {
	// receive returns the next message, or errEnd.
	receive func() ([]byte, error)
	end     func()
	limit   int
	types   *typeCache

	metadata *spannerpb.ResultSetMetadata
	// ready are the whole values of the last message that were not yet taken.
	ready        [][]byte
	taken        int
	chunked      *chunkedValue
	chunkedBytes int
}

// startCall starts the streaming request that send makes. The result must be ended.
func (d *ChangeStreamDao) startCall(ctx context.Context, send sendFunc) (*valueStream, error) {
	begun, err := d.connections.begin(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := send(begun)
	if err != nil {
		defer begun.end()
		return nil, d.connections.failed(begun, err, nil)
	}
	return &valueStream{limit: maxValueBytes, types: d.types, end: begun.end, receive: func() ([]byte, error) {
		var message []byte
		err := stream.RecvMsg(&message)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, d.connections.failed(begun, err, stream.Trailer())
		}
		begun.heard.Store(true)
		if err != nil {
			return nil, errEnd
		}
		return message, nil
	}}, nil
}

func (s *valueStream) buffered() bool { return s.taken < len(s.ready) }

// next returns the next value, or errEnd. The metadata is there once it has returned a value.
func (s *valueStream) next() ([]byte, error) {
	for !s.buffered() {
		// An idle query must not keep its last message alive.
		clear(s.ready)
		s.ready, s.taken = s.ready[:0], 0
		message, err := s.receive()
		if errors.Is(err, errEnd) && s.chunked != nil {
			return nil, errEndedInsideRow
		}
		if err != nil {
			return nil, err
		}
		if err := s.split(message); err != nil {
			s.ready = nil
			return nil, fmt.Errorf("decoding Spanner's answer: %w", err)
		}
	}
	s.taken++
	return s.ready[s.taken-1], nil
}

func (s *valueStream) split(message []byte) error {
	var f firstError
	continues := false
	for len(message) > 0 {
		switch taken := f.next(&message); taken.key {
		case metadataField:
			if s.metadata == nil {
				s.metadata = s.types.parseMetadata(&f, taken.bytes)
			}
		case valuesField:
			s.withinLimit(&f, len(taken.bytes))
			s.ready = append(s.ready, taken.bytes)
		case chunkedField:
			continues = taken.number() != 0
		}
	}
	if len(s.ready) == 0 {
		return f.err
	}
	if len(s.metadata.GetRowType().GetFields()) == 0 {
		f.fail(errors.New("values came before their types"))
	}
	if s.chunked != nil && (len(s.ready) > 1 || !continues) {
		s.addChunk(&f, s.ready[0])
		s.ready[0], s.chunked = s.chunked.whole(), nil
	}
	if last := len(s.ready) - 1; continues {
		s.addChunk(&f, s.ready[last])
		s.ready[last] = nil
		s.ready = s.ready[:last]
	}
	return f.err
}

func (s *valueStream) addChunk(f *firstError, piece []byte) {
	if s.chunked == nil {
		s.chunked, s.chunkedBytes = &chunkedValue{}, 0
	}
	s.chunkedBytes += len(piece)
	if s.withinLimit(f, s.chunkedBytes) {
		s.chunked.add(f, piece, 0)
	}
}

func (s *valueStream) withinLimit(f *firstError, size int) bool {
	if size > s.limit {
		f.fail(fmt.Errorf("one value is larger than the limit of %d bytes", s.limit))
	}
	return size <= s.limit
}
