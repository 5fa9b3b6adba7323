package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// A guard says what an API requires of its caller. It runs before the handler, and answers in one of three ways:
//   - It returns allow(), and the handler sees the request as it is.
//   - It returns refuse(response), and the handler does not run.
//   - It takes what is denied out of the request, usually with removeDenied, and returns amend(edit). The handler serves
//     the rest, and edit then adds the refusals to the response or hides what the caller may not see.
type guard[R kmsg.Request] func(caller, R) verdict

// verdict is a guard's answer.
type verdict struct {
	// refusal, if set, is sent in place of running the handler.
	refusal kmsg.Response
	// edit, if set, changes the handler's response.
	edit func(kmsg.Response)
	// closeConn is for a client that reads no response, and so can be told of a denial in no other way.
	closeConn bool
}

func allow() verdict { return verdict{} }

func refuse(resp kmsg.Response) verdict { return verdict{refusal: resp} }

func amend[Response kmsg.Response](edit func(Response)) verdict {
	return verdict{edit: func(resp kmsg.Response) { edit(resp.(Response)) }}
}

// refuseIf refuses the whole request if denial is not nil, with the response that fail makes of it.
func refuseIf[R kmsg.Request](denial error, req R, fail func(R, error) kmsg.Response) verdict {
	if denial == nil {
		return allow()
	}
	return refuse(fail(req, denial))
}

// openToAll is the guard of an API that requires nothing.
func openToAll[R kmsg.Request](caller, R) verdict { return allow() }

// removeDenied takes the items that fail the check out of a request's list, and returns the result that fail makes for each.
// A list that was not null stays so, which matters where null means "all".
func removeDenied[Item, Result any](items *[]Item, check func(Item) error, fail func(Item, error) Result) (refused []Result) {
	kept := (*items)[:0]
	for _, item := range *items {
		if err := check(item); err != nil {
			refused = append(refused, fail(item, err))
		} else {
			kept = append(kept, item)
		}
	}
	*items = kept
	return refused
}

// withGuard puts a guard in front of a handler.
func (h *Handlers) withGuard(check guard[kmsg.Request], handle server.Handler) server.Handler {
	return func(ctx context.Context, r *server.Request) server.Reply {
		// A peer is not a principal. The peer port has made sure that it is a broker of this cluster.
		if r.Peer {
			return handle(ctx, r)
		}

		return check(h.callerOfRequest(r), r.Body).apply(ctx, r, handle)
	}
}

// apply serves a request as its guard has decided.
func (outcome verdict) apply(ctx context.Context, r *server.Request, handle server.Handler) server.Reply {
	switch {
	case outcome.refusal != nil && outcome.closeConn:
		return server.Reply{Close: true}
	case outcome.refusal != nil:
		return server.Reply{Response: outcome.refusal}
	case outcome.edit == nil:
		return handle(ctx, r)
	}

	reply := editReply(handle(ctx, r), outcome.edit)
	reply.Close = reply.Close || outcome.closeConn
	return reply
}

// editReply applies a guard's edit to a response, now or once it is ready.
func editReply(reply server.Reply, edit func(kmsg.Response)) server.Reply {
	if reply.Pending != nil {
		reply.Pending = pendingEdit{Pending: reply.Pending, edit: edit}
	} else if reply.Response != nil {
		edit(reply.Response)
	}
	return reply
}

type pendingEdit struct {
	server.Pending
	edit func(kmsg.Response)
}

func (p pendingEdit) Wait(ctx context.Context) server.Reply {
	return editReply(p.Pending.Wait(ctx), p.edit)
}
