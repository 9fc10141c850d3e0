// Package jsontext reads column values out of JSON without copying them.
//
// General decoders pass twice over a string with escapes, and copy it. That was half the cost of reading JSON columns
// and long texts.
package jsontext

import (
	"errors"
	"io"

	"github.com/go-faster/jx"
)

// The values of changestreams.Form, which this package cannot import.
const (
	Null = iota + 1
	String
	Literal
)

var errTextFollows = errors.New("text follows the JSON")

// Read returns the text and form of d's next value. The text points into d's buffer, which must never change.
func Read[Form ~int32](d *jx.Decoder) (string, Form, error) {
	raw, err := d.Raw()
	if err != nil {
		return "", 0, err
	}
	s := Scan(view(raw))
	text, form := s.Value()
	return text, Form(form), s.End()
}

// End fails if d has more than white space left.
func End(d *jx.Decoder) error {
	if d.Next() != jx.Invalid || !errors.Is(d.Skip(), io.EOF) {
		return errTextFollows
	}
	return nil
}
