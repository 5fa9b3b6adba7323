package scan

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode"
	"unicode/utf8"
)

// foldWindow is how much of a field is put into lower case at a time, so that a large value needs no second copy.
const foldWindow = 32 << 10

// textFinder looks for a text, in time that is linear in what it searches.
type textFinder struct {
	text []byte
	// fold appends src in lower case. It is nil if letter case counts.
	fold   func(dst, src []byte) []byte
	folded []byte
}

func newTextFinder(text []byte, matchCase bool) *textFinder {
	if matchCase || !utf8.Valid(text) {
		return &textFinder{text: text}
	}
	fold := foldUnicode
	if isASCII := utf8.RuneCount(text) == len(text); isASCII {
		fold = foldASCII
	}
	return &textFinder{text: fold(nil, text), fold: fold}
}

func (f *textFinder) occursIn(field []byte) bool {
	if f.fold == nil {
		return bytes.Contains(field, f.text)
	}

	// The windows overlap by the longest spelling that the text can have, so one of them holds any occurrence whole.
	overlap := utf8.UTFMax * len(f.text)
	for {
		window := field[:min(len(field), foldWindow+overlap)]
		f.folded = f.fold(f.folded[:0], window)
		if bytes.Contains(f.folded, f.text) {
			return true
		}
		if len(window) == len(field) {
			return false
		}
		field = field[foldWindow:]
	}
}

// foldASCII lowers A to Z, eight bytes at a time. bytes.ToLower would allocate for each field, and take several times as long.
func foldASCII(dst, src []byte) []byte {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	dst = slices.Grow(dst, len(src))
	for ; len(src) >= 8; src = src[8:] {
		word := binary.LittleEndian.Uint64(src)
		// Each sum carries into a byte's high bit if the byte's other seven bits have reached that letter.
		low := word &^ highBits
		fromA, pastZ := low+(0x80-'A')*ones, low+(0x80-'Z'-1)*ones
		upper := fromA &^ pastZ &^ word & highBits
		dst = binary.LittleEndian.AppendUint64(dst, word|upper>>2)
	}
	for _, c := range src {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}

// foldUnicode goes by way of upper case, which joins the letters that have two lower forms, such as the Greek sigma. Bytes that are
// not UTF-8 stay as they are.
func foldUnicode(dst, src []byte) []byte {
	for len(src) > 0 {
		r, size := utf8.DecodeRune(src)
		if r == utf8.RuneError {
			dst = append(dst, src[:size]...)
		} else {
			dst = utf8.AppendRune(dst, unicode.ToLower(unicode.ToUpper(r)))
		}
		src = src[size:]
	}
	return dst
}
