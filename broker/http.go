package broker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/console"
	"github.com/klamm-mq/klamm/broker/internal/metrics"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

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
	l = netutil.LimitListener(l, b.fileShares().http)
	secured, err := b.httpTLS(addr)
	if err != nil {
		return errors.Join(err, l.Close())
	}
	if secured != nil {
		l = eitherListener{l, secured}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", check(func() error { return context.Cause(b.ctx) }))
	mux.Handle("GET /readyz", check(func() error { return cmp.Or(b.readiness(), b.checkCertificates()) }))
	// Built on first use, which keeps them out of the start and of an unwatched broker's memory.
	pages := sync.OnceValue(b.pages)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		if secured != nil && b.refusePlain(w, r) {
			return
		}
		if !isClosed(b.serving) {
			http.Error(w, errJoining.Error(), http.StatusServiceUnavailable)
			return
		}
		pages().ServeHTTP(w, r)
	})
	b.httpAddr = l.Addr().String()
	b.http = &http.Server{
		Handler: mux, MaxHeaderBytes: 128 << 10, ConnContext: withConn,
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
	}
	b.httpDone.Go(func() {
		if err := b.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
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
		ReadableAfter: b.deliveryDelay,
	}))
	for _, route := range b.clusterRoutes() {
		mux.Handle(route.path, requireOnCluster(route.op, route.handler))
	}
	return b.authenticate(mux)
}

// clusterRoute is a route that requires an operation on the cluster. The console checks each thing that it shows instead.
type clusterRoute struct {
	path    string
	op      auth.Operation
	handler http.Handler
}

func (b *Broker) clusterRoutes() []clusterRoute {
	scrape := metrics.Handler(metrics.Source{
		Handlers: b.handlers, Server: b.server, Dial: b.dialBroker, Certificates: b.loadedCertificates,
		ReadableAfter: b.deliveryDelay, Collectors: []prometheus.Collector{b.schedules.Collector()},
	})
	routes := []clusterRoute{{"/metrics", auth.Describe, scrape}}
	if !b.static.HTTPPprofEnable {
		return routes
	}

	// A profile costs CPU and can show the broker's internals, so it takes more than Describe.
	return append(routes,
		clusterRoute{"/debug/pprof/", auth.Alter, http.HandlerFunc(pprof.Index)},
		clusterRoute{"/debug/pprof/profile", auth.Alter, http.HandlerFunc(pprof.Profile)},
		clusterRoute{"/debug/pprof/trace", auth.Alter, http.HandlerFunc(pprof.Trace)},
	)
}

// deliveryDelay returns how long a topic holds its records back from consumers.
func (b *Broker) deliveryDelay(topic *image.Topic) time.Duration {
	return b.settings.Load().Topic(topic.Configs).DeliveryDelay
}

func (b *Broker) dialBroker(ctx context.Context, id int32) (net.Conn, error) {
	if id == b.static.NodeID {
		return b.server.Pipe(), nil
	}
	return b.meta.DialBroker(ctx, id)
}
