package audit

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/ocsf"
)

// SetCode gives the event the outcome of a request that was answered with one of Kafka's error codes, or with 0.
func (e *Event) SetCode(code int16) {
	known := kerr.TypedErrorForCode(code)
	switch known {
	case nil:
		e.Status = ocsf.StatusSuccess
		return
	case kerr.RequestTimedOut, kerr.CoordinatorNotAvailable, kerr.NotEnoughReplicasAfterAppend, kerr.NetworkException:
		// These end a wait, and not the work that was waited for.
		e.Status = ocsf.StatusUnknown
	default:
		e.Status = ocsf.StatusFailure
	}
	e.Code = known.Message
}

// SetError is SetCode for an error, which need not have a code.
func (e *Event) SetError(err error) {
	known, hasCode := errors.AsType[*kerr.Error](err)
	switch {
	case err == nil:
		e.Status = ocsf.StatusSuccess
	case hasCode:
		e.SetCode(known.Code)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		e.SetCode(kerr.RequestTimedOut.Code)
	default:
		e.Status = ocsf.StatusFailure
	}
}
