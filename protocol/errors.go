package protocol

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxMessageLen keeps a message that quotes a client's text well inside the
// protocol's limit on strings.
const maxMessageLen = 4096

// codedError is an error with the Kafka error code that a client should get for it.
type codedError struct {
	code  *kerr.Error
	cause error
}

func (e *codedError) Error() string { return e.cause.Error() }

// Unwrap lists the code first, so that it wins over any code in the cause.
func (e *codedError) Unwrap() []error { return []error{e.code, e.cause} }

// Errorf returns an error that reaches a client as code, with the formatted
// message. errors.Is(err, code) holds, and %w works as in fmt.Errorf.
func Errorf(code *kerr.Error, format string, args ...any) error {
	return &codedError{code: code, cause: fmt.Errorf(format, args...)}
}

// Code returns err's Kafka error code: 0 for nil, and UNKNOWN_SERVER_ERROR if
// err wraps no *kerr.Error.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	return kerr.UnknownServerError.Code
}

// Message returns the text for a response's error message field: nil for nil,
// and the code's description for a bare *kerr.Error.
func Message(err error) *string {
	if err == nil {
		return nil
	}

	text := err.Error()
	if code, ok := err.(*kerr.Error); ok { //nolint:errorlint // A wrapped code has its own message.
		text = code.Description
	}
	if len(text) > maxMessageLen {
		text = strings.ToValidUTF8(text[:maxMessageLen], "") + "..."
	}
	return &text
}
