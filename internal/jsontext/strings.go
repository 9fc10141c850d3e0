package jsontext

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// Strings are read a word of eight bytes at a time.
const (
	wordBytes = 8
	eachByte  = 0x0101010101010101
)

// specialBytes is 0 if a word has no quote, backslash or control character. Otherwise its lowest bit is in the first.
func specialBytes(word uint64) uint64 {
	// A subtraction sets a byte's top bit if that byte was smaller, and its borrow spoils only later bytes.
	// Flipping one bit makes the quote the next character after the controls.
	return ((word ^ 2*eachByte - '!'*eachByte) | (word ^ '\\'*eachByte - eachByte)) &^ word & (0x80 * eachByte)
}

// plainUntil returns the index of the next byte that does not stand for itself, or else the end.
func plainUntil(text []byte, at int) int {
	for ; at+wordBytes <= len(text); at += wordBytes {
		if special := specialBytes(binary.LittleEndian.Uint64(text[at:])); special != 0 {
			return at + bits.TrailingZeros64(special)/8
		}
	}
	for at < len(text) && text[at] >= ' ' && text[at] != '"' && text[at] != '\\' {
		at++
	}
	return at
}

// IsPlain reports whether text needs no escape in a JSON string.
func IsPlain(text []byte) bool { return plainUntil(text, 0) == len(text) }

func (s *Scanner) skipRestOfString() {
	for {
		if s.at = plainUntil(s.text, s.at); s.accept('"') {
			return
		}
		_, size := escape(s.text[s.at:])
		if size == 0 {
			s.malformed(s.at)
			return
		}
		s.at += size
	}
}

// restOfString returns the content of a string whose opening quote was passed.
func (s *Scanner) restOfString() string {
	from := s.at
	if s.at = plainUntil(s.text, from); s.accept('"') {
		return view(s.text[from : s.at-1])
	}
	if s.inPlace {
		end := s.unescape()
		return view(s.text[from:end])
	}
	s.skipRestOfString()
	copied := Consume(bytes.Clone(s.text[from:s.at]))
	return copied.restOfString()
}

// unescape writes the rest of a string over its own text, which is never shorter, and returns where it then ends.
func (s *Scanner) unescape() (end int) {
	text, at, end := s.text, s.at, s.at
	for {
		if at-end >= wordBytes {
			at, end = moveWords(text, at, end)
		}
		next := plainUntil(text, at)
		end, s.at = end+copy(text[end:], text[at:next]), next
		if s.accept('"') {
			return end
		}
		r, size := escape(text[next:])
		if size == 0 {
			s.malformed(next)
			return end
		}
		at, end = next+size, end+utf8.EncodeRune(text[end:], r)
	}
}

// moveWords unescapes from at to end for as long as that is simple. They must be a word apart, so that one can be
// stored whole without touching what is still to be read.
func moveWords(text []byte, at, end int) (int, int) {
	// This spares four bounds checks a word. Nothing is touched beyond at+wordBytes, and end is before at.
	base := unsafe.Pointer(unsafe.SliceData(text))
	for last := len(text) - wordBytes; at < last; {
		word := binary.LittleEndian.Uint64((*[wordBytes]byte)(unsafe.Add(base, at))[:])
		binary.LittleEndian.PutUint64((*[wordBytes]byte)(unsafe.Add(base, end))[:], word)
		special := specialBytes(word)
		if special == 0 {
			at, end = at+wordBytes, end+wordBytes
			continue
		}
		plain := bits.TrailingZeros64(special) / 8
		at, end = at+plain, end+plain
		c := shortEscapes[text[at+1]]
		if text[at] != '\\' || c == 0 {
			break
		}
		text[end] = c
		at, end = at+2, end+1
	}
	return at, end
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// escape reads the one that text starts with. Its size is 0 if there is none.
func escape(text []byte) (r rune, size int) {
	if len(text) >= 2 && text[0] == '\\' && shortEscapes[text[1]] != 0 {
		return rune(shortEscapes[text[1]]), 2
	}
	r, size = codeUnit(text)
	if !utf16.IsSurrogate(r) {
		return r, size
	}
	low, _ := codeUnit(text[size:])
	if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
		size *= 2
	}
	return r, size
}

func codeUnit(text []byte) (r rune, size int) {
	size = len(`\u0000`)
	if len(text) < size || text[0] != '\\' || text[1] != 'u' {
		return 0, 0
	}
	unit, err := strconv.ParseUint(view(text[2:size]), 16, 16)
	if err != nil {
		return 0, 0
	}
	return rune(unit), size
}
