// Package textfile reads text as editors and shells save it. It is not a supported API.
//
// Windows tools often write a byte-order mark, and some write UTF-16. Such text is converted to UTF-8, and the mark is dropped.
// Input without a mark passes through byte for byte. The package takes no locks.
package textfile

import (
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// NewReader decodes a stream. It looks at the first three bytes before it yields any, unless the stream ends sooner.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }

// Decode decodes text that is already in memory.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(decoder(), data)
	return text, err
}

// Read returns the decoded content of a file.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Decode(data)
}
