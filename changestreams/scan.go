package changestreams

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"sync"
)

// Scan fills a struct from the change: from its key and new values, or for a
// delete from its key and old values. See [Row.Scan] for the rules.
func (c Change) Scan(structPointer any) error {
	values := c.New
	if c.ModType == Delete {
		values = c.Old
	}
	if err := c.Keys.Scan(structPointer); err != nil {
		return err
	}
	return values.Scan(structPointer)
}

// Scan fills a struct from the row. A column goes to the field with its name in
// a `spanner:"Name"` tag, or else to the field of that name, whatever the letter
// case. Other columns are ignored, and the field of an absent column is left as it is.
//
// A field may be a bool, integer, float, string (any scalar, as its exact
// text), []byte, big.Rat, [Value], anything that implements
// encoding.TextUnmarshaler (time.Time, civil.Date, uuid.UUID), or a slice of or
// pointer to these. A JSON column also goes into whatever encoding/json can
// fill. NULL needs a pointer, slice, map or Value. A value that does not fit is an error.
func (r Row) Scan(structPointer any) error {
	target := reflect.ValueOf(structPointer)
	if target.Kind() != reflect.Pointer || target.Elem().Kind() != reflect.Struct {
		return fmt.Errorf("scan needs a pointer to a struct, not %T", structPointer)
	}
	fields := fieldsOf(target.Elem().Type())
	for _, column := range r {
		index, ok := fields[strings.ToLower(column.Name)]
		if !ok || column.Value.IsAbsent() {
			continue
		}
		field, err := target.Elem().FieldByIndexErr(index)
		if err == nil {
			err = column.Value.scan(field)
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", column.Name, err)
		}
	}
	return nil
}

var fieldCache sync.Map // reflect.Type -> map[string][]int

func fieldsOf(t reflect.Type) map[string][]int {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string][]int)
	}
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		tag, _, _ := strings.Cut(field.Tag.Get("spanner"), ";")
		if field.IsExported() && tag != "-" {
			fields[strings.ToLower(cmp.Or(tag, field.Name))] = field.Index
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func (v Value) scan(field reflect.Value) error {
	kind := field.Kind()
	switch {
	case field.Type() == reflect.TypeFor[Value]():
		field.Set(reflect.ValueOf(v))
		return nil
	case v.IsNull():
		if kind != reflect.Pointer && kind != reflect.Slice && kind != reflect.Map {
			return fmt.Errorf("%w, which %s cannot hold: use a pointer", ErrNull, field.Type())
		}
		field.SetZero()
		return nil
	case kind == reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		return v.scan(field.Elem())
	case v.Type == TypeJSON && kind != reflect.String:
		field.SetZero()
		decoder := json.NewDecoder(strings.NewReader(v.Text))
		decoder.UseNumber()
		return decoder.Decode(field.Addr().Interface())
	}
	switch target := field.Addr().Interface().(type) {
	case *big.Rat:
		return assign(v.Numeric, func(r *big.Rat) { target.Set(r) })
	case encoding.TextUnmarshaler:
		if target.UnmarshalText([]byte(v.Text)) != nil {
			return v.doesNotFit(field)
		}
		return nil
	}
	return v.scanByKind(field)
}

func (v Value) scanByKind(field reflect.Value) error {
	fits := true
	var err error
	switch kind := field.Kind(); {
	case kind == reflect.String:
		field.SetString(v.Text)
	case kind == reflect.Bool:
		err = assign(v.Bool, field.SetBool)
	case field.CanInt():
		err = assign(v.Int64, func(i int64) { field.SetInt(i); fits = field.Int() == i })
	case field.CanUint():
		err = assign(v.Int64, func(i int64) { field.SetUint(uint64(i)); fits = i >= 0 && field.Uint() == uint64(i) })
	case field.CanFloat():
		fits = kind == reflect.Float64 || v.Type == TypeFloat32
		err = assign(v.Float64, field.SetFloat)
	case kind == reflect.Slice && field.Type().Elem().Kind() == reflect.Uint8:
		err = assign(v.Bytes, field.SetBytes)
	case kind == reflect.Slice:
		err = v.scanElements(field)
	default:
		fits = false
	}
	if err == nil && !fits {
		field.SetZero()
		return v.doesNotFit(field)
	}
	return err
}

func (v Value) scanElements(field reflect.Value) error {
	elements, err := v.Elements()
	if err != nil {
		return err
	}
	field.Set(reflect.MakeSlice(field.Type(), len(elements), len(elements)))
	for i, element := range elements {
		if err := element.scan(field.Index(i)); err != nil {
			return fmt.Errorf("element %d: %w", i, err)
		}
	}
	return nil
}

func (v Value) doesNotFit(field reflect.Value) error {
	return fmt.Errorf("%w: this %s does not fit %s", ErrWrongType, v.Type, field.Type())
}

func assign[T any](read func() (T, error), set func(T)) error {
	parsed, err := read()
	if err == nil {
		set(parsed)
	}
	return err
}
