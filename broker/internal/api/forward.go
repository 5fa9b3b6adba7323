package api

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// defaultAdminTimeout bounds the wait for the controller when a request names no timeout.
const defaultAdminTimeout = 30 * time.Second

func adminTimeout(req kmsg.Request) time.Duration {
	timed, ok := req.(kmsg.TimeoutRequest)
	if ok && timed.Timeout() > 0 {
		return time.Duration(timed.Timeout()) * time.Millisecond
	}
	return defaultAdminTimeout
}

// forwardOrFail returns the controller's response to a request, or the one that fail makes if there is none.
func forwardOrFail[R kmsg.Request](ctx context.Context, h *Handlers, req R, fail func(R, error) kmsg.Response) kmsg.Response {
	resp, err := h.forward(ctx, req)
	if err != nil {
		return fail(req, err)
	}
	return resp
}

// forward has the controller decide a request, and waits until every live broker shows the result. A client can then use
// what it has created on any broker. After an error the outcome is unknown. If ctx comes from withSender, the request counts
// against that client's controller_mutation_rate.
func (h *Handlers) forward(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	// withControllerCatchUp ends the context of a request that must not be carried out.
	if ctx.Err() != nil {
		return nil, controllerError(ctx.Err())
	}
	ctx, cancel := context.WithTimeout(ctx, adminTimeout(req))
	defer cancel()

	resp, index, err := h.Meta.AdminFor(ctx, quotaSenderOf(ctx), req)
	if err != nil {
		return nil, controllerError(err)
	}
	if _, err := h.Images.Wait(ctx, func(img *image.Image) bool { return img.Index() >= index }); err != nil {
		return nil, controllerError(err)
	}
	h.Meta.Announce(ctx, index)
	return resp, nil
}

// controllerError gives a failure to reach the controller a code on which clients retry.
func controllerError(err error) error {
	if _, hasCode := errors.AsType[*kerr.Error](err); hasCode {
		return err
	}
	return protocol.Errorf(kerr.RequestTimedOut, "no answer from the controller: %v", err)
}
