package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
)

// Table returns every API that the broker serves, sorted by key. It is all that
// the server dispatches on and all that ApiVersions advertises. To list the APIs
// without serving them, call it on a zero Handlers.
func (h *Handlers) Table() []server.API {
	versions := &apiVersions{Handlers: h}
	rows := slices.Concat(
		[]row{serveInline(0, 5, versions.handle, anyone)},
		h.dataAPIs(), h.adminAPIs(), h.groupAPIs(), h.txnAPIs(), h.securityAPIs(), h.shareAPIs(),
	)
	var table []server.API
	for _, row := range rows {
		if !row.Inline {
			row = h.loggingChanges(limitingRepeats(row))
		}
		if h.Authorizer != nil {
			row.Handle = h.guarded(row)
		}
		table = append(table, h.heldWhileBehind(h.judgedByCurrentRights(row)).API)
	}
	slices.SortFunc(table, func(a, b server.API) int { return cmp.Compare(a.Key, b.Key) })
	for i, api := range table {
		if i > 0 && table[i-1].Key == api.Key {
			panic(fmt.Sprintf("api: %s is in the table twice", api.Name()))
		}
		if !api.PeerOnly {
			versions.keys = append(versions.keys, api.Advertised())
		}
	}
	return table
}

// row is an API with its guard.
type row struct {
	server.API
	guard func(caller, kmsg.Request) verdict
}

// serve makes the row of a handler that may block. Its context ends on disconnect,
// and the request's bytes stay valid until it returns. A nil response hangs up.
func serve[R kmsg.Request](minVersion, maxVersion int16, handle func(context.Context, *server.Request, R) kmsg.Response, may guard[R]) row {
	api := serveInline(minVersion, maxVersion, func(ctx context.Context, r *server.Request, req R) server.Reply {
		resp := handle(ctx, r, req)
		return server.Reply{Response: resp, Close: resp == nil}
	}, may)
	api.Inline = false
	return api
}

// serveInline makes the row of a handler that runs on the connection's reader.
func serveInline[R kmsg.Request](minVersion, maxVersion int16, handle func(context.Context, *server.Request, R) server.Reply, may guard[R]) row {
	var kind R // A nil pointer, which is all that Key needs.
	api := server.API{
		Key: kind.Key(), MinVersion: minVersion, MaxVersion: maxVersion, Inline: true,
		Handle: func(ctx context.Context, r *server.Request) server.Reply { return handle(ctx, r, r.Body.(R)) },
	}
	return row{api, func(c caller, req kmsg.Request) verdict { return may(c, req.(R)) }}
}
