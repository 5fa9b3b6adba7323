package manage

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// refusal prints a message for people, and still matches its Kafka error code in errors.Is.
type refusal struct {
	code    error
	message string
}

func (e refusal) Error() string { return strings.TrimSuffix(e.message, ".") }
func (e refusal) Unwrap() error { return e.code }

// Refusal joins the code and the message of a response. It is nil if the code is.
func Refusal(code error, message string) error {
	if code == nil || message == "" {
		return code
	}
	return refusal{code, message}
}

// ResponseError is Refusal for the fields as kmsg has them.
func ResponseError(code int16, message *string) error {
	if message == nil {
		return kerr.ErrorForCode(code)
	}
	return Refusal(kerr.ErrorForCode(code), *message)
}
