package private

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Args is what a client asks in one API. Its type determines the API's key.
type Args interface{ key() int16 }

// Request is a kmsg.Request with the arguments A, whose response has the result R.
type Request[A Args, R any] struct {
	versioned
	Args A
}

// Key returns the API's key. It works on a nil pointer.
func (*Request[A, R]) Key() int16 {
	var args A
	return args.key()
}

// AppendTo implements kmsg.Request.
func (r *Request[A, R]) AppendTo(dst []byte) []byte { return appendJSON(dst, r.Args) }

// ReadFrom implements kmsg.Request. The arguments keep no pointer into src.
func (r *Request[A, R]) ReadFrom(src []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(src))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r.Args); err != nil {
		return err
	}
	if decoder.InputOffset() != int64(len(src)) {
		return errors.New("bytes follow the arguments")
	}
	return nil
}

// ResponseKind implements kmsg.Request.
func (r *Request[A, R]) ResponseKind() kmsg.Response { return &Response[A, R]{versioned: r.versioned} }

// Response is the kmsg.Response to a Request. Result means nothing unless ErrorCode is 0.
type Response[A Args, R any] struct {
	versioned
	ErrorCode    int16   `json:"error_code,omitzero"`
	ErrorMessage *string `json:"error_message,omitzero"`
	Result       R       `json:"result,omitzero"`
	// ThrottleMillis is how long the client should wait, after a request that counts towards a quota (KIP-219).
	ThrottleMillis int32 `json:"throttle_ms,omitzero"`
}

// SetThrottle implements kmsg.SetThrottleResponse.
func (r *Response[A, R]) SetThrottle(millis int32) { r.ThrottleMillis = millis }

// Key returns the API's key.
func (r *Response[A, R]) Key() int16 { return r.RequestKind().Key() }

// AppendTo implements kmsg.Response.
func (r *Response[A, R]) AppendTo(dst []byte) []byte { return appendJSON(dst, r) }

// ReadFrom implements kmsg.Response.
func (r *Response[A, R]) ReadFrom(src []byte) error { return json.Unmarshal(src, r) }

// RequestKind implements kmsg.Response.
func (r *Response[A, R]) RequestKind() kmsg.Request { return &Request[A, R]{versioned: r.versioned} }

// Err returns the broker's refusal with its message, or nil. errors.Is finds the *kerr.Error in it.
func (r *Response[A, R]) Err() error { return errorOf(r.ErrorCode, r.ErrorMessage) }

func errorOf(number int16, message *string) error {
	code := kerr.TypedErrorForCode(number)
	switch {
	case code == nil:
		return nil
	case message == nil:
		return code
	}
	return refusal{code, *message}
}

// refusal reads as the broker's message, which says more than its code's description.
type refusal struct {
	code    *kerr.Error
	message string
}

func (e refusal) Error() string { return e.message }
func (e refusal) Unwrap() error { return e.code }

// versioned has the methods that requests and responses share. Every API has only version 0.
type versioned struct{ version int16 }

func (*versioned) MaxVersion() int16          { return 0 }
func (*versioned) IsFlexible() bool           { return true }
func (v *versioned) GetVersion() int16        { return v.version }
func (v *versioned) SetVersion(version int16) { v.version = version }

// appendJSON panics on a value that JSON cannot hold, such as NaN, which is a mistake in the code that made the message.
func appendJSON(dst []byte, message any) []byte {
	encoded, err := json.Marshal(message)
	if err != nil {
		panic(fmt.Sprintf("private: encode %T: %v", message, err))
	}
	return append(dst, encoded...)
}
