package jsontext

import (
	"errors"
	"fmt"
	"unsafe"
)

// maxDepth is that of encoding/json.
const maxDepth = 10000

var (
	errCutShort = errors.New("the JSON is cut short")
	errTooDeep  = fmt.Errorf("the JSON nests beyond a depth of %d", maxDepth)
)

// Scanner walks one JSON value and checks it. After a failure it yields nothing more, and [Scanner.End] says why.
// No error quotes the text.
type Scanner struct {
	text []byte
	// at is the next byte to read. A failure moves it to the end.
	at    int
	depth int
	// entered is set between an opening bracket and the first call of More.
	entered bool
	// inPlace lets a string be unescaped over its own text.
	inPlace bool
	err     error
}

// Scan returns a Scanner that leaves text as it is, and copies only the strings that have escapes.
func Scan(text string) Scanner {
	return Scanner{text: unsafe.Slice(unsafe.StringData(text), len(text))}
}

// Consume returns a Scanner that copies nothing, and spoils text for any other use.
func Consume(text []byte) Scanner { return Scanner{text: text, inPlace: true} }

// End returns the first failure. It is one if more than white space is left.
func (s *Scanner) End() error {
	if s.Peek(); s.at < len(s.text) {
		s.fail(errTextFollows)
	}
	return s.err
}

// Peek returns the first byte of the next token, or 0 at the end.
func (s *Scanner) Peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// Enter passes an opening bracket. [Scanner.More] must then be called until it returns false.
func (s *Scanner) Enter(opening byte) {
	s.expect(opening)
	s.entered = true
	if s.depth++; s.depth > maxDepth {
		s.fail(errTooDeep)
	}
}

// More reports whether another element or member comes before the closing bracket.
func (s *Scanner) More(closing byte) bool {
	c, first := s.Peek(), s.entered
	s.entered = false
	switch {
	case c == ',' && !first:
		s.at++
		return true
	case c == closing:
		s.at++
		s.depth--
		return false
	case first && c != 0:
		return true
	default:
		s.malformed(s.at)
		return false
	}
}

// Name returns the name of a member, whose value is next.
func (s *Scanner) Name() string {
	s.expect('"')
	name := s.restOfString()
	s.expect(':')
	return name
}

// Value returns the next value's form, and its text: a string's content, or else its JSON.
func (s *Scanner) Value() (text string, form int32) {
	switch s.Peek() {
	case '"':
		s.at++
		return s.restOfString(), String
	case 'n':
		s.word("null")
		return "", Null
	default:
		return view(s.Skip()), Literal
	}
}

// Skip passes the next value, and returns its JSON.
func (s *Scanner) Skip() []byte {
	first, from := s.Peek(), s.at
	switch first {
	case '"':
		s.at++
		s.skipRestOfString()
	case '[':
		for s.Enter('['); s.More(']'); {
			s.Skip()
		}
	case '{':
		for s.Enter('{'); s.More('}'); {
			s.expect('"')
			s.skipRestOfString()
			s.expect(':')
			s.Skip()
		}
	case 't':
		s.word("true")
	case 'f':
		s.word("false")
	case 'n':
		s.word("null")
	default:
		s.number()
	}
	return s.text[from:s.at]
}

func (s *Scanner) expect(c byte) {
	if s.Peek() == c {
		s.at++
	} else {
		s.malformed(s.at)
	}
}

func (s *Scanner) word(word string) {
	if end := s.at + len(word); end <= len(s.text) && string(s.text[s.at:end]) == word {
		s.at = end
	} else {
		s.malformed(s.at)
	}
}

func (s *Scanner) number() {
	s.accept('-')
	if !s.accept('0') {
		s.digits()
	}
	if s.accept('.') {
		s.digits()
	}
	if s.accept('e') || s.accept('E') {
		_ = s.accept('+') || s.accept('-')
		s.digits()
	}
}

func (s *Scanner) accept(c byte) bool {
	found := s.at < len(s.text) && s.text[s.at] == c
	if found {
		s.at++
	}
	return found
}

// digits passes one or more.
func (s *Scanner) digits() {
	text, at := s.text, s.at
	for at < len(text) && text[at]-'0' <= 9 {
		at++
	}
	if at == s.at {
		s.malformed(at)
	} else {
		s.at = at
	}
}

func (s *Scanner) malformed(at int) {
	if at >= len(s.text) {
		s.fail(errCutShort)
	} else {
		s.fail(fmt.Errorf("the JSON is malformed at byte %d", at))
	}
}

func (s *Scanner) fail(err error) {
	if s.at = len(s.text); s.err == nil {
		s.err = err
	}
}

func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
