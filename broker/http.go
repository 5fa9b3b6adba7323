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

// serveHTTP opens the HTTP port. It serves from the start, so that health checks are answered during recovery.
func (b *Broker) serveHTTP(addr string) error {
	if strings.EqualFold(addr, "off") {
		return nil
	}
	addr = cmp.Or(addr, DefaultHTTP)
	if _, err := parseListener("--http", addr); err != nil {
		return err
	}

	listener, err := b.bind(addr, "--http")
	if err != nil {
		return err
	}
	maxConnections := b.fileShares().http
	listener = netutil.LimitListener(listener, maxConnections)
	secured, err := b.httpTLS(addr)
	if err == nil {
		err = b.checkSSO(secured != nil)
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	if secured != nil {
		listener = tlsOrPlainListener{listener, secured}
	}

	b.httpAddr = listener.Addr().String()
	b.http = &http.Server{
		Handler: b.httpHandler(secured != nil), MaxHeaderBytes: 128 << 10, ConnContext: withConn,
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
		ConnState: (&idleConnections{limit: maxConnections}).onStateChange,
	}
	b.httpDone.Go(func() {
		if err := b.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			b.log.Error().Err(err).Msg("the HTTP listener failed")
		}
	})
	return nil
}

func (b *Broker) httpHandler(hasTLS bool) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", healthHandler(func() error { return context.Cause(b.ctx) }))
	mux.Handle("GET /readyz", healthHandler(func() error { return cmp.Or(b.checkReadiness(), b.checkCertificates()) }))

	// The pages are built on first use, which saves time at the start and memory on a broker that nobody watches.
	pages := sync.OnceValue(b.pages)
	proxies := b.static.ConsoleLogin().TrustedProxies
	servePage := func(w http.ResponseWriter, r *http.Request) {
		if hasTLS && b.refusePlain(w, r) {
			return
		}
		if !isClosed(b.serving) {
			http.Error(w, errJoining.Error(), http.StatusServiceUnavailable)
			return
		}
		pages().ServeHTTP(w, withProxyHeaders(r, proxies))
	}
	mux.HandleFunc("GET /", servePage)
	mux.HandleFunc("POST /", servePage)
	return mux
}

// pages returns the handler of everything but the health checks, which need no login.
func (b *Broker) pages() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", console.Handler(b.consoleOptions()))
	for _, route := range b.clusterRoutes() {
		mux.Handle("GET "+route.path, requireOnCluster(route.op, route.handler))
	}

	sessions, all := b.newBrowserSessions(), http.NewServeMux()
	console.AddLoginRoutes(all, sessions)
	all.Handle("/", b.authenticate(sessions, mux))
	return b.whileUpToDate(all)
}

// clusterRoute is a route that requires an operation on the cluster. The console checks each thing that it shows instead.
type clusterRoute struct {
	path    string
	op      auth.Operation
	handler http.Handler
}

func (b *Broker) clusterRoutes() []clusterRoute {
	scrape := metrics.Handler(metrics.Source{
		Logins:   b.loginStats,
		Handlers: b.handlers, SyncTimes: b.syncTimes, Dial: b.dialBroker, Certificates: b.loadedCertificates,
		ReadableAfter: b.deliveryDelay, Collectors: []prometheus.Collector{b.schedules.Collector(),
			b.handlers.Shares.Collector(), b.handlers.Registry.Collector(), b.stopWaitCollector()},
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
