package subjects

import (
	"errors"
	"fmt"
	"slices"
)

// Code is the error_code of a reply. Its first three digits are the HTTP status, and a bare status is a code too.
type Code int

// The codes are Confluent's, except for NotAdopted.
const (
	Forbidden Code = 40301

	SubjectNotFound       Code = 40401
	VersionNotFound       Code = 40402
	SchemaNotFound        Code = 40403
	SubjectSoftDeleted    Code = 40404
	SubjectNotSoftDeleted Code = 40405
	VersionSoftDeleted    Code = 40406
	VersionNotSoftDeleted Code = 40407
	LevelNotSet           Code = 40408
	ModeNotSet            Code = 40409

	Incompatible Code = 40901

	InvalidSchema   Code = 42201
	InvalidVersion  Code = 42202
	InvalidLevel    Code = 42203
	InvalidMode     Code = 42204
	NotPermitted    Code = 42205
	ReferenceExists Code = 42206
	InvalidSubject  Code = 42208
	TooLarge        Code = 42209
	InvalidRuleSet  Code = 42210
	ContextNotEmpty Code = 42211

	StoreFailed      Code = 50001
	TimedOut         Code = 50002
	ForwardingFailed Code = 50003
	NoLeader         Code = 50004
	NotAdopted       Code = 50301
)

// Status returns the HTTP status that goes with the code.
func (c Code) Status() int {
	if c < 1000 {
		return int(c)
	}
	return int(c) / 100
}

// Error is a registry's refusal, as it is sent.
type Error struct {
	Code    Code   `json:"error_code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// HasCode reports whether err is a refusal with one of the codes.
func HasCode(err error, codes ...Code) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && slices.Contains(codes, refusal.Code)
}
