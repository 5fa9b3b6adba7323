package textfile

import (
	"io"
	"strings"
	"testing"
)

func TestMarksAreDecodedAndOtherBytesKept(t *testing.T) {
	for saved, want := range map[string]string{
		"":                         "",
		"é\r\n":                    "é\r\n",
		"\xef\xbb\xbfé":            "é",
		"\xff\xfe\xe9\x00\n\x00":   "é\n",
		"\xfe\xff\x00\xe9\x00\n":   "é\n",
		"\x00\xe9\xff\xfe\x80\x81": "\x00\xe9\xff\xfe\x80\x81",
	} {
		whole, err := Decode([]byte(saved))
		streamed, streamErr := io.ReadAll(NewReader(strings.NewReader(saved)))
		if err != nil || streamErr != nil || string(whole) != want || string(streamed) != want {
			t.Errorf("%q: decoded %q (%v), streamed %q (%v), want %q", saved, whole, err, streamed, streamErr, want)
		}
	}
}
