package expression

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// typeOf is text for what CEL has no exact type for, such as NUMERIC, DATE and UUID.
func typeOf(t changestreams.Type) *cel.Type {
	if element, isArray := t.Element(); isArray {
		return cel.ListType(typeOf(element))
	}
	switch t {
	case changestreams.TypeBool:
		return cel.BoolType
	case changestreams.TypeInt64, changestreams.TypeEnum:
		return cel.IntType
	case changestreams.TypeFloat32, changestreams.TypeFloat64:
		return cel.DoubleType
	case changestreams.TypeBytes, changestreams.TypeProto:
		return cel.BytesType
	case changestreams.TypeTimestamp:
		return cel.TimestampType
	case changestreams.TypeJSON:
		return cel.DynType
	default:
		return cel.StringType
	}
}

func celValueOf(v changestreams.Value) ref.Val {
	if v.IsNull() {
		return types.NullValue
	} else if _, isArray := v.Type.Element(); isArray {
		elements, err := v.Elements()
		list := make([]ref.Val, len(elements))
		for i, element := range elements {
			list[i] = celValueOf(element)
		}
		return adapt(list, err)
	}
	switch typeOf(v.Type) {
	case cel.BoolType:
		return adapt(v.Bool())
	case cel.IntType:
		return adapt(v.Int64())
	case cel.DoubleType:
		return adapt(v.Float64())
	case cel.BytesType:
		return adapt(v.Bytes())
	case cel.TimestampType:
		return adapt(v.Time())
	case cel.DynType:
		var parsed any
		err := json.Unmarshal([]byte(v.Text), &parsed)
		return adapt(parsed, err)
	default:
		return types.String(v.Canonical().Text)
	}
}

func adapt[T any](native T, err error) ref.Val {
	if err != nil {
		return types.WrapErr(err)
	}
	return types.DefaultTypeAdapter.NativeToValue(native)
}

// maxResultBytes is more than a document holds. A list that names one large value many times is cheap until it is
// written out.
const maxResultBytes = 16 << 20

var errTooLarge = errors.New("its result is too large")

func valueOf(result ref.Val) (changestreams.Value, error) {
	if budget := maxResultBytes; !fits(result, &budget) {
		return changestreams.Value{}, errTooLarge
	} else if value, isScalar := scalarOf(result); isScalar {
		return value, nil
	} else if value, isArray := arrayOf(result); isArray {
		return value, nil
	}
	native, err := result.ConvertToNative(reflect.TypeFor[*structpb.Value]())
	if err != nil {
		return changestreams.Value{}, errors.New("its result has no form in JSON")
	}
	text, err := protojson.Marshal(native.(*structpb.Value))
	if err != nil {
		return changestreams.Value{}, errors.New("its result has no form in JSON")
	}
	return changestreams.JSON(string(text)), nil
}

// fits takes about the size of a value from the budget, and stops once that is spent.
func fits(v ref.Val, budget *int) bool {
	*budget -= 8
	switch v := v.(type) {
	case types.String:
		*budget -= len(v)
	case types.Bytes:
		*budget -= len(v)
	case traits.Iterable:
		entries, isMap := v.(traits.Mapper)
		for items := v.Iterator(); *budget >= 0 && items.HasNext() == types.True; {
			if item := items.Next(); fits(item, budget) && isMap {
				fits(entries.Get(item), budget)
			}
		}
	}
	return *budget >= 0
}

func scalarOf(v ref.Val) (changestreams.Value, bool) {
	switch v := v.(type) {
	case *types.Unknown, types.Null:
		return changestreams.Null(changestreams.TypeString), true
	case types.Bool:
		return changestreams.Bool(bool(v)), true
	case types.Int:
		return changestreams.Int64(int64(v)), true
	case types.Uint:
		return changestreams.Numeric(strconv.FormatUint(uint64(v), 10)), true
	case types.Double:
		return changestreams.Float64(float64(v)), true
	case types.String:
		return changestreams.String(string(v)), true
	case types.Bytes:
		return changestreams.Bytes(v), true
	case types.Timestamp:
		return changestreams.Timestamp(v.Time), true
	case types.Duration:
		return changestreams.String(v.String()), true
	}
	return changestreams.Value{}, false
}

// arrayOf takes a list of single values that have one type.
func arrayOf(v ref.Val) (changestreams.Value, bool) {
	list, isList := v.(traits.Lister)
	if !isList {
		return changestreams.Value{}, false
	}
	var elements []changestreams.Value
	elementType := changestreams.TypeString
	for items := list.Iterator(); items.HasNext() == types.True; {
		element, isScalar := scalarOf(items.Next())
		if !isScalar {
			return changestreams.Value{}, false
		} else if elements = append(elements, element); !element.IsNull() {
			elementType = element.Type
		}
	}
	isOther := func(e changestreams.Value) bool { return !e.IsNull() && e.Type != elementType }
	return changestreams.Array(elementType, elements...), !slices.ContainsFunc(elements, isOther)
}
