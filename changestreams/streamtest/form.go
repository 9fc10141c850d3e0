package streamtest

import (
	"math"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// form is one of the encodings of a record. Callers of encode hold the server's lock.
type form interface {
	columnType() *spannerpb.Type
	encode(changestreams.Record) wireValue
}

// futureRecord is a kind of record that no reader knows.
type futureRecord struct{ changestreams.HeartbeatRecord }

func newForm(config *Config, random randomSource) form {
	switch {
	case config.Mutable:
		return &protoForm{config: config, types: map[string]*spannerpb.Type{}}
	case config.Postgres:
		return &jsonForm{faults: &config.Faults, random: random}
	default:
		return newStructForm(&config.Faults, random)
	}
}

// function returns the bare name of a placement's read function.
func (c *Config) function(placement string) string {
	prefix := c.byDialect("READ_", "read_json_")
	if c.Postgres && c.Mutable {
		prefix = "read_proto_bytes_"
	}
	if placement == "" {
		return prefix + c.Stream
	}
	return prefix + c.Stream + "_" + placement
}

// placementOf is the reverse of function, for a name as SQL spells it.
func (c *Config) placementOf(function string) (placement string, exists bool) {
	for _, placement := range c.Placements {
		if c.sameName(c.byDialect("", "spanner.")+c.function(placement), function) {
			return placement, true
		}
	}
	return "", false
}

func (c *Config) resultColumn(placement string) string {
	return c.byDialect("ChangeRecord", c.function(placement))
}

// streamMetadata returns the encoded ResultSetMetadata of a stream query.
func (s *Server) streamMetadata(placement string, request *sqlRequest) []byte {
	column := &structField{Name: s.config.resultColumn(placement), Type: s.form.columnType()}
	metadata := &spannerpb.ResultSetMetadata{RowType: &spannerpb.StructType{Fields: []*structField{column}}}
	if request.GetTransaction().GetSingleUse().GetReadOnly().GetReturnReadTimestamp() {
		// A stream query has no read timestamp, so Spanner sends a dummy.
		metadata.Transaction = &spannerpb.Transaction{ReadTimestamp: timestamppb.New(time.Unix(0, math.MaxInt64-1))}
	}
	return marshal(metadata)
}

func descriptorOf(column changestreams.ColumnType) string {
	if column.Descriptor == "" {
		return column.Type.Descriptor()
	}
	return column.Descriptor
}

// apiType parses a descriptor. A code that the API does not know becomes TYPE_CODE_UNSPECIFIED.
func apiType(descriptor string) *spannerpb.Type {
	t := &spannerpb.Type{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(descriptor), t); err != nil {
		misuse("type %s: %v", descriptor, err)
	}
	return t
}

func mapSlice[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
