package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/net/netutil"

	"github.com/klamm-mq/klamm/broker/internal/console"
	"github.com/klamm-mq/klamm/broker/internal/metrics"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const maxHTTPConnections = 256

func (b *Broker) serveHTTP(addr string) error {
	if strings.EqualFold(addr, "off") {
		return nil
	}
	addr = cmp.Or(addr, DefaultHTTP)
	if _, err := parseListener("--http", addr); err != nil {
		return err
	}
	l, err := b.bind(addr, "--http")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", check(func() error { return context.Cause(b.ctx) }))
	mux.Handle("GET /readyz", check(b.readiness))
	// Built on first use, which keeps them out of the start and of an unwatched broker's memory.
	pages := sync.OnceValue(b.pages)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		if !isClosed(b.serving) {
			http.Error(w, errJoining.Error(), http.StatusServiceUnavailable)
			return
		}
		pages().ServeHTTP(w, r)
	})
	b.httpAddr = l.Addr().String()
	b.http = &http.Server{
		Handler: mux, MaxHeaderBytes: 128 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
	}
	b.httpDone.Go(func() {
		if err := b.http.Serve(netutil.LimitListener(l, maxHTTPConnections)); !errors.Is(err, http.ErrServerClosed) {
			b.log.Error().Err(err).Msg("the HTTP listener failed")
		}
	})
	return nil
}

// pages is all that is not a health check.
func (b *Broker) pages() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", console.Handler(console.Options{
		NodeID: b.static.NodeID, Images: b.images, Dial: b.dialBroker, Controller: b.meta.ControllerID, Rights: rightsOf,
	}))
	mux.Handle("/metrics", needs(kmsg.ACLOperationDescribe, metrics.Handler(metrics.Source{
		Handlers: b.handlers, Server: b.server, Dial: b.dialBroker,
	})))
	if b.static.HTTPPprofEnable {
		for path, handler := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
			mux.Handle("/debug/pprof/"+path, needs(kmsg.ACLOperationAlter, handler))
		}
	}
	return b.admit(mux)
}

func (b *Broker) dialBroker(ctx context.Context, id int32) (net.Conn, error) {
	if id == b.static.NodeID {
		return b.server.Pipe(), nil
	}
	return b.meta.DialBroker(ctx, id)
}

type rightsKey struct{}

func rightsOf(r *http.Request) console.Rights { return r.Context().Value(rightsKey{}).(console.Rights) }

// admit refuses a request, or passes it on with its user's rights.
func (b *Broker) admit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if !b.isOwnHost(r.Host) {
			http.Error(w, fmt.Sprintf("%q is not a name of this broker; to use it, add it to http.allowed.hosts", r.Host), http.StatusForbidden)
			return
		}
		var rights console.Rights = func(kmsg.ACLOperation, kmsg.ACLResourceType, string) bool { return true }
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), rightsKey{}, rights)))
	})
}

// isOwnHost keeps a web page from reading the console through a name of its own
// that it has pointed at this broker. An IP address cannot be used in that way.
func (b *Broker) isOwnHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	same := func(name string) bool { return name != "" && strings.EqualFold(name, host) }
	return net.ParseIP(host) != nil || same("localhost") || slices.ContainsFunc(b.static.HTTPAllowedHosts, same) ||
		slices.ContainsFunc(b.endpoints(), func(e image.Endpoint) bool { return same(e.Host) })
}

// needs guards a route with a right on the cluster.
func needs(op kmsg.ACLOperation, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !rightsOf(r)(op, kmsg.ACLResourceTypeCluster, "kafka-cluster") {
			http.Error(w, fmt.Sprintf("this needs the right to %s the cluster", op), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}
}
