package protocol

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestCodeAndMessage(t *testing.T) {
	for _, c := range []struct {
		err     error
		code    int16
		message string
	}{
		{io.EOF, -1, "EOF"},
		{kerr.InvalidRecord, 87, kerr.InvalidRecord.Description},
		{Errorf(kerr.InvalidRecord, "record %d", 3), 87, "record 3"},
		{fmt.Errorf("append: %w", Errorf(kerr.InvalidRecord, "no")), 87, "append: no"},
		{Errorf(kerr.InvalidRecord, "read: %w", Errorf(kerr.CorruptMessage, "CRC")), 87, "read: CRC"},
	} {
		if Code(c.err) != c.code || *Message(c.err) != c.message {
			t.Errorf("got %d %q, want %d %q", Code(c.err), *Message(c.err), c.code, c.message)
		}
	}
	if Code(nil) != 0 || Message(nil) != nil {
		t.Error("nil has a code or a message")
	}
	if err := Errorf(kerr.InvalidRecord, "read: %w", io.EOF); !errors.Is(err, kerr.InvalidRecord) || !errors.Is(err, io.EOF) {
		t.Error("the code or the cause is lost")
	}
	if long := *Message(errors.New(strings.Repeat("语", MaxStringLen))); len(long) > MaxStringLen || !utf8.ValidString(long) {
		t.Errorf("a long message became %d bytes", len(long))
	}
}
