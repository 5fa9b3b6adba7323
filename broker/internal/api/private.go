package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol/private"
)

// servePrivate makes the row of one of Klamm's own APIs. Its guard refuses with refusePrivateIf.
func servePrivate[A private.Args, R any](
	handle func(context.Context, *server.Request, A) (R, error), check guard[*private.Request[A, R]], options ...option,
) row {
	return serve(0, 0, func(ctx context.Context, r *server.Request, req *private.Request[A, R]) kmsg.Response {
		result, err := handle(ctx, r, req.Args)
		if err != nil {
			return failPrivate(req, err)
		}
		return &private.Response[A, R]{Result: result}
	}, check, options...)
}

// refusePrivateIf refuses the request if denial is not nil.
func refusePrivateIf[A private.Args, R any](denial error, req *private.Request[A, R]) verdict {
	return refuseIf(denial, req, failPrivate)
}

func failPrivate[A private.Args, R any](req *private.Request[A, R], err error) kmsg.Response {
	resp := req.ResponseKind().(*private.Response[A, R])
	resp.ErrorCode, resp.ErrorMessage = codeAndMessage(err)
	return resp
}
