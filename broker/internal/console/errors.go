package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"
)

// statusError is a failure whose HTTP status is known.
type statusError struct {
	status  int
	message string
}

func (e statusError) Error() string { return e.message }

// fieldError is wrong input, and is shown beside the field of that name.
type fieldError struct{ field, message string }

func (e fieldError) Error() string { return e.message }

func badField(field, format string, args ...any) error {
	return fieldError{field, fmt.Sprintf(format, args...)}
}

// statusOf returns the HTTP status of an error, which may be a broker's refusal.
func statusOf(err error, otherwise int) int {
	if known, ok := errors.AsType[statusError](err); ok {
		return known.status
	}
	if _, ok := errors.AsType[fieldError](err); ok {
		return http.StatusBadRequest
	}
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.ClusterAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed:
		return http.StatusForbidden
	case kerr.UnknownTopicOrPartition, kerr.GroupIDNotFound:
		return http.StatusNotFound
	}
	if kerr.IsRetriable(err) || errors.Is(err, context.DeadlineExceeded) {
		return http.StatusServiceUnavailable
	}
	return otherwise
}

// explain returns what the user reads of an error.
func explain(err error) string {
	code, hasCode := errors.AsType[*kerr.Error](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "The cluster did not answer in time."
	case hasCode && statusOf(code, 0) == http.StatusForbidden:
		return "Your ACLs do not allow this (" + code.Message + ")."
	}
	return err.Error()
}
