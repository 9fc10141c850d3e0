package streamtest

import (
	"strconv"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Field numbers of google.protobuf.Value, ListValue and PartialResultSet.
const (
	nullValueField   = 1
	stringValueField = 3
	boolValueField   = 4
	listValueField   = 6

	listElementField = 1

	metadataField    = 1
	valuesField      = 2
	chunkedField     = 3
	resumeTokenField = 4
	lastField        = 9
)

// wireValue is an encoded google.protobuf.Value.
type wireValue []byte

var wireNull = wireValue(appendFlag(nil, nullValueField, false))

func wireBool(b bool) wireValue { return appendFlag(nil, boolValueField, b) }

func wireString[T ~string | ~[]byte](text T) wireValue {
	return appendField(make([]byte, 0, fieldSize(len(text))), stringValueField, text)
}

func wireInt(i int64) wireValue { return wireString(strconv.FormatInt(i, 10)) }

func wireList(elements ...wireValue) wireValue {
	size := 0
	for _, element := range elements {
		size += fieldSize(len(element))
	}
	list := appendHeader(make([]byte, 0, fieldSize(size)), listValueField, size)
	for _, element := range elements {
		list = appendField(list, listElementField, element)
	}
	return list
}

func wireColumn(v changestreams.Value) wireValue {
	if v.Form == changestreams.FormString {
		return wireString(v.Text)
	}
	return marshal(apiValue(v))
}

// apiValue returns v in the encoding of Spanner's API.
func apiValue(v changestreams.Value) *structpb.Value {
	switch v.Form {
	case changestreams.FormString:
		return structpb.NewStringValue(v.Text)
	case changestreams.FormLiteral:
		if number, err := strconv.ParseFloat(v.Text, 64); err == nil {
			if v.Type == changestreams.TypeInt64 {
				return structpb.NewStringValue(v.Text)
			}
			return structpb.NewNumberValue(number)
		}
		value := &structpb.Value{}
		if err := value.UnmarshalJSON([]byte(v.Text)); err != nil {
			misuse("a literal %s is not JSON: %v", v.Type, err)
		}
		return value
	default:
		return structpb.NewNullValue()
	}
}

func marshal(message proto.Message) []byte {
	encoded, err := proto.Marshal(message)
	mustSucceed(err)
	return encoded
}

func fieldSize(length int) int { return 1 + protowire.SizeBytes(length) }

func appendHeader(dst []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.BytesType), uint64(length))
}

func appendField[T ~string | ~[]byte](dst []byte, field protowire.Number, content T) []byte {
	return append(appendHeader(dst, field, len(content)), content...)
}

func appendFlag(dst []byte, field protowire.Number, set bool) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.VarintType), protowire.EncodeBool(set))
}

// encodedMessage is a buffer from gRPC's pool that holds a whole message.
type encodedMessage *[]byte

// codec passes an encodedMessage through, and treats other messages as usual.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(protocodec.Name)} }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	if encoded, ok := message.(encodedMessage); ok {
		return mem.BufferSlice{mem.NewBuffer(encoded, mem.DefaultBufferPool())}, nil
	}
	return c.CodecV2.Marshal(message)
}
