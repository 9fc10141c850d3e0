package beamcompat

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
)

// A struct with no coder of its own crosses a stage as a row. A runner written in Java parses rows, and fails on the
// nil slices that the Go SDK leaves out of them. With a coder, an element is bytes that no runner looks into.

func init() {
	register.Function2x2(encodeElement)
	register.Function2x2(decodeElement)
	RegisterCoder(appendRestriction, readRestriction)
}

// coderVersion starts every element. Runners keep elements across an update of a job.
const coderVersion = 1

type elementCoder struct {
	encode func(beam.T) ([]byte, error)
	decode func([]byte) (beam.T, error)
}

// coders is written only by init functions. Beam finds a coder's functions by name, and instances of one generic
// function share theirs, so all types go through one pair.
var coders = map[reflect.Type]elementCoder{}

// RegisterCoder gives T a coder. What read returns may point into the bytes that it was given.
func RegisterCoder[T any](appendTo func([]byte, *T) []byte, read func([]byte) (T, error)) {
	registerCoder(func(element T) ([]byte, error) {
		return appendTo(append(make([]byte, 0, 512), coderVersion), &element), nil
	}, read)
}

// RegisterJSON gives a coder to a type that has a few elements a second, and may gain fields.
func RegisterJSON[T any]() {
	registerCoder(func(element T) ([]byte, error) {
		text, err := json.Marshal(element)
		return append([]byte{coderVersion}, text...), err
	}, func(text []byte) (element T, err error) {
		err = json.Unmarshal(text, &element)
		return element, err
	})
}

func registerCoder[T any](encode func(T) ([]byte, error), decode func([]byte) (T, error)) {
	t := reflect.TypeFor[T]()
	coders[t] = elementCoder{
		encode: func(element beam.T) ([]byte, error) { return encode(element.(T)) },
		decode: func(encoded []byte) (beam.T, error) { return decode(encoded) },
	}
	beam.RegisterType(t)
	beam.RegisterCoder(t, encodeElement, decodeElement)
}

func encodeElement(t reflect.Type, element beam.T) ([]byte, error) { return coders[t].encode(element) }

func decodeElement(t reflect.Type, encoded []byte) (beam.T, error) {
	if len(encoded) == 0 || encoded[0] != coderVersion {
		return nil, Failure(fmt.Errorf("the runner holds a %v in a format that needs a newer spanbeam", t))
	}
	return coders[t].decode(encoded[1:])
}

func appendRestriction(encoded []byte, r *Restriction) []byte {
	var flags byte
	if r.Done {
		flags |= 1
	}
	if r.Bounded {
		flags |= 2
	}
	if r.Hurried {
		flags |= 4
	}
	encoded = binary.BigEndian.AppendUint64(append(encoded, flags), math.Float64bits(r.Backlog))
	return append(binary.BigEndian.AppendUint64(encoded, uint64(r.ResumeAt)), r.State...)
}

func readRestriction(encoded []byte) (Restriction, error) {
	const header = 17
	if len(encoded) < header {
		return Restriction{}, errors.New("a lane's restriction is damaged")
	}
	return Restriction{
		Done: encoded[0]&1 != 0, Bounded: encoded[0]&2 != 0, Hurried: encoded[0]&4 != 0,
		ResumeAt: int64(binary.BigEndian.Uint64(encoded[9:])),
		Backlog:  math.Float64frombits(binary.BigEndian.Uint64(encoded[1:])), State: encoded[header:],
	}, nil
}
