package keyrange

import (
	"cmp"
	"math/big"
	"slices"
	"unicode"

	"github.com/spanbeam/spanbeam/changestreams"
)

// maxTextBits keeps a distance between two texts within a float64.
const maxTextBits = 900

// alphabets reads a text as a number, with the letters that were seen at each position as that position's digits. So
// keys of decimal or hex digits lie as evenly as the numbers that they spell.
type alphabets []alphabet

// alphabet is in order.
type alphabet []letterSpan

type letterSpan struct{ first, last rune }

var commonSpans = []letterSpan{{'0', '9'}, {'A', 'F'}, {'G', 'Z'}, {'a', 'f'}, {'g', 'z'}}

// lettersOf gives the bytes of BYTES.
func lettersOf(v changestreams.Value) (letters []rune, err error) {
	if v.Type != changestreams.TypeBytes {
		text, err := v.Str()
		return []rune(text), err
	}
	data, err := v.Bytes()
	for _, b := range data {
		letters = append(letters, rune(b))
	}
	return letters, err
}

func textOf(letters []rune, kind changestreams.Type) changestreams.Value {
	if kind == changestreams.TypeString {
		return changestreams.String(string(letters))
	}
	data := make([]byte, len(letters))
	for i, letter := range letters {
		data[i] = byte(letter)
	}
	return changestreams.Bytes(data)
}

// learn takes each letter as a sign that those of its kind occur too.
func (a *alphabets) learn(letters []rune, isBytes bool) {
	isBinary := isBytes && slices.ContainsFunc(letters, func(r rune) bool { return r < ' ' || r > '~' })
	for i, letter := range letters[:min(len(letters), maxTextBits/3)] {
		if i == len(*a) {
			*a = append(*a, nil)
		}
		digits := &(*a)[i]
		switch common := slices.IndexFunc(commonSpans, func(s letterSpan) bool { return s.has(letter) }); {
		case isBinary:
			*digits = append((*digits)[:0], letterSpan{0, 0xff})
		case common >= 0:
			digits.add(commonSpans[common])
			if unicode.ToLower(letter) > 'f' {
				digits.add(commonSpans[common-1])
			}
		case letter > unicode.MaxASCII:
			// No such block holds both characters and surrogates.
			digits.add(letterSpan{letter &^ 0x7f, letter | 0x7f})
		default:
			digits.add(letterSpan{letter, letter})
		}
	}
}

func (s letterSpan) has(letter rune) bool { return s.first <= letter && letter <= s.last }

func (a *alphabet) add(span letterSpan) {
	at, _ := slices.BinarySearchFunc(*a, span.first, func(s letterSpan, r rune) int { return cmp.Compare(s.last, r) })
	if at == len(*a) || !(*a)[at].has(span.first) {
		*a = slices.Insert(*a, at, span)
	}
}

// digit counts the letters before one.
func (a alphabet) digit(letter rune) (digit int64) {
	for _, s := range a {
		digit += int64(max(min(letter, s.last+1)-s.first, 0))
	}
	return digit
}

func (a alphabet) size() *big.Int { return big.NewInt(a.digit(unicode.MaxRune + 1)) }

func (a alphabet) letter(digit int64) rune {
	left := rune(digit)
	for _, s := range a {
		if s.has(s.first + left) {
			return s.first + left
		}
		left -= s.last - s.first + 1
	}
	return a[len(a)-1].last
}

// counted returns the positions that count, and how many texts they can spell.
func (a alphabets) counted() (_ alphabets, texts *big.Int) {
	texts = big.NewInt(1)
	for i, digits := range a {
		if texts.BitLen() > maxTextBits {
			return a[:i], texts
		}
		texts.Mul(texts, digits.size())
	}
	return a, texts
}

func (a alphabets) greatest() *big.Int {
	_, texts := a.counted()
	return texts.Sub(texts, big.NewInt(1))
}

func (a alphabets) place(letters []rune) *big.Int {
	a, _ = a.counted()
	at := new(big.Int)
	for i, digits := range a {
		if at.Mul(at, digits.size()); i < len(letters) {
			at.Add(at, big.NewInt(digits.digit(letters[i])))
		}
	}
	return at
}

// spell undoes place, and uses up its argument.
func (a alphabets) spell(at *big.Int) []rune {
	a, _ = a.counted()
	letters, digit := make([]rune, len(a)), new(big.Int)
	for i, digits := range slices.Backward(a) {
		at.DivMod(at, digits.size(), digit)
		letters[i] = digits.letter(digit.Int64())
	}
	return letters
}
