package streamtest

import (
	"slices"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	messageBytes = 256 << 10
	chunkBytes   = 1 << 20
	// smallestChunk fits any UTF-8 character and the empty element that opens a continuation.
	smallestChunk = 8
	// framingBytes is room for a message's tags and flags.
	framingBytes = 32
)

// sender packs encoded values into PartialResultSet messages.
type sender struct {
	out    grpc.ServerStream
	faults *Faults
	random randomSource
	// metadata goes with the first message.
	metadata []byte

	values []wireValue
	size   int
	// continues says that the last message ended inside a value.
	continues bool
	// token goes with the message that ends in the value last added.
	token []byte
}

func (s *sender) add(value wireValue) error {
	cuts := len(value) > chunkBytes || s.faults.Chunks && s.random.oneIn(16)
	if cuts || s.size+len(value) > messageBytes-1024 {
		if err := s.flush(); err != nil {
			return err
		}
	}
	s.token = s.token[:0]
	for cuts {
		head, tail := s.cut(value)
		if tail == nil {
			break
		}
		s.push(head)
		if err := s.send(chunkedField); err != nil {
			return err
		}
		value = tail
	}
	s.push(value)
	return nil
}

func (s *sender) push(value wireValue) {
	s.values = append(s.values, value)
	s.size += fieldSize(len(value))
}

// sendStartOf leaves the stream inside a value, for a failure to follow.
func (s *sender) sendStartOf(value wireValue) {
	if head, tail := s.cut(value); tail != nil {
		s.push(head)
		_ = s.send(chunkedField)
	}
}

// flush sends what was added, or the metadata if nothing was sent yet.
func (s *sender) flush() error {
	if s.faults.EmptyMessages && len(s.values) > 0 && s.random.oneIn(3) && !s.continues {
		empty := sender{out: s.out, metadata: s.metadata}
		s.metadata = nil
		if err := empty.send(); err != nil {
			return err
		}
	}
	if len(s.values) == 0 && s.metadata == nil {
		return nil
	}
	return s.send()
}

func (s *sender) finish() error {
	if err := s.flush(); err != nil || !s.faults.LastFlag || s.random.oneIn(2) {
		return err
	}
	return s.send(lastField)
}

func (s *sender) send(flags ...protowire.Number) error {
	buffer := mem.DefaultBufferPool().Get(len(s.metadata) + s.size + len(s.token) + framingBytes)
	message := (*buffer)[:0]
	if s.metadata != nil {
		message = appendField(message, metadataField, s.metadata)
	}
	for _, value := range s.values {
		message = appendField(message, valuesField, value)
	}
	if len(s.token) > 0 {
		message = appendField(message, resumeTokenField, s.token)
	}
	for _, flag := range flags {
		message = appendFlag(message, flag, true)
	}
	*buffer = message
	clear(s.values)
	s.metadata, s.values, s.size, s.token = nil, s.values[:0], 0, s.token[:0]
	s.continues = slices.Contains(flags, chunkedField)
	return s.out.SendMsg(encodedMessage(buffer))
}

// cut returns a nil tail if it leaves the value whole.
func (s *sender) cut(encoded wireValue) (head, tail wireValue) {
	budget := chunkBytes
	if s.faults.Chunks {
		budget = min(budget, smallestChunk+s.random.IntN(len(encoded)))
	}
	value := &structpb.Value{}
	if proto.Unmarshal(encoded, value) != nil {
		return encoded, nil
	}
	first, rest := cutValue(value, &budget)
	if rest == nil {
		return encoded, nil
	}
	return marshal(first), marshal(rest)
}

// cutValue cuts where the budget of bytes runs out, so that a client's merge gives the value back.
func cutValue(value *structpb.Value, budget *int) (head, tail *structpb.Value) {
	switch kind := value.GetKind().(type) {
	case *structpb.Value_StringValue:
		text, at := kind.StringValue, max(*budget, 0)
		if at < len(text) {
			for !utf8.RuneStart(text[at]) {
				at--
			}
			return structpb.NewStringValue(text[:at]), structpb.NewStringValue(text[at:])
		}
		*budget -= len(text)
	case *structpb.Value_ListValue:
		elements := kind.ListValue.GetValues()
		for i, element := range elements {
			if i > 0 && *budget <= 0 {
				return listOf(elements[:i]), listOf(separator(elements[i-1]), elements[i:])
			}
			if first, rest := cutValue(element, budget); rest != nil {
				return listOf(elements[:i], []*structpb.Value{first}), listOf([]*structpb.Value{rest}, elements[i+1:])
			}
		}
	}
	*budget--
	return value, nil
}

// separator returns the empty element that must open a continuation, lest its first real one be merged into last.
func separator(last *structpb.Value) []*structpb.Value {
	switch last.GetKind().(type) {
	case *structpb.Value_StringValue:
		return []*structpb.Value{structpb.NewStringValue("")}
	case *structpb.Value_ListValue:
		return []*structpb.Value{listOf()}
	default:
		return nil
	}
}

func listOf(parts ...[]*structpb.Value) *structpb.Value {
	return structpb.NewListValue(&structpb.ListValue{Values: slices.Concat(parts...)})
}
