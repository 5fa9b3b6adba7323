package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/loggers"
	"github.com/klamm-mq/klamm/broker/internal/registry"
	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/config"
)

// registryPort is the schema registry's HTTP server. It is bound at the start, and serves once the client ports do.
type registryPort struct {
	listener net.Listener
	server   *http.Server
	hasTLS   bool
	// hashing has a slot for the one password that is being checked.
	hashing chan struct{}
	// proxies is http.trusted.proxies.
	proxies []netip.Prefix
}

// RegistryAddr returns the host:port of the schema registry, or "" if it is off.
func (b *Broker) RegistryAddr() string {
	if b.registry == nil {
		return ""
	}
	return b.registry.listener.Addr().String()
}

// newRegistry runs on every broker, since the one that leads the topic need not have the port.
func (b *Broker) newRegistry(h *api.Handlers) *registry.Service {
	return registry.New(registry.Options{
		NodeID: b.static.NodeID, Clock: b.clock, Config: h.Config, Images: b.images, Authorize: b.authorize,
		Log:   b.loggers.Logger(loggers.Requests),
		Audit: b.audit, DialBroker: b.meta.DialBroker, CreateTopic: h.CreateRegistryTopic, CatchUp: b.meta.CatchUp,
		CatchUpWhileLive: h.CatchUpWhileLive,
		Open:             func(epoch int32) (registry.Log, error) { return h.Replicas.Leader(config.SchemasTopic, 0, epoch) },
	})
}

// bindRegistry gives the port the TLS of the HTTP port, by the same rule.
func (b *Broker) bindRegistry() error {
	if !b.static.ServesRegistry() {
		return nil
	}
	addr, maxConnections := b.static.SchemaRegistryListen, b.fileShares().http
	listener, err := b.bind(addr, "--registry")
	if err != nil {
		return err
	}
	listener = netutil.LimitListener(listener, maxConnections)
	secured, err := b.httpTLS(addr)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	if secured != nil {
		listener = tlsOrPlainListener{listener, secured}
	}

	b.registry = &registryPort{listener: listener, hasTLS: secured != nil, hashing: make(chan struct{}, 1), server: &http.Server{
		Handler: http.HandlerFunc(b.serveRegistryCall), MaxHeaderBytes: 128 << 10, ConnContext: withConn,
		BaseContext: func(net.Listener) context.Context { return b.ctx },
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
		ConnState: (&idleConnections{limit: maxConnections}).onStateChange,
	}}
	b.registry.proxies = b.static.ConsoleLogin().TrustedProxies
	return nil
}

func (b *Broker) serveRegistry() {
	if b.registry == nil {
		return
	}
	b.httpDone.Go(func() {
		if err := b.registry.server.Serve(b.registry.listener); !errors.Is(err, http.ErrServerClosed) {
			b.log.Error().Err(err).Msg("the schema registry's listener failed")
		}
	})
	b.log.Info().Bool("tls", b.registry.hasTLS).Msgf("the schema registry listens on %s", b.RegistryAddr())
	if host, _, _ := net.SplitHostPort(b.RegistryAddr()); !isLoopback(host) && !b.authenticatesClients() {
		b.log.Warn().Msg("the schema registry listens beyond loopback with no authentication: see docs/security.md")
	}
}

func (p *registryPort) close() {
	if p != nil {
		p.server.Close()
		p.listener.Close() // The server knows of it only once it has begun to serve.
	}
}

// serveRegistryCall lets in whom the HTTP port would. Its refusals have the body that the registry's clients expect.
func (b *Broker) serveRegistryCall(w http.ResponseWriter, r *http.Request) {
	r = withProxyHeaders(r, b.registry.proxies)
	refuse := func(code subjects.Code, message string) { b.handlers.Registry.Refuse(w, r, code, message) }
	if b.registry.hasTLS && tlsStateOf(r) == nil {
		refuse(http.StatusForbidden, "the registry needs TLS: use https:// with the same address (see http.ssl.enable)")
		return
	}
	if new(http.CrossOriginProtection).Check(r) != nil {
		refuse(http.StatusForbidden, "a page of another site cannot change the registry")
		return
	}
	if !b.awaitAcknowledged(r.Context()) { // The users and ACLs may be outdated.
		refuse(http.StatusServiceUnavailable, "this broker's metadata is behind; try again, or ask another broker")
		return
	}

	who, err := b.logIn(r, b.registry.hashing, registry.AuditService)
	switch {
	case err == nil:
	case errors.Is(err, audit.ErrFull):
		refuse(http.StatusServiceUnavailable, err.Error())
		return
	case b.authenticatesClients():
		b.askForRegistryLogin(w)
		refuse(http.StatusUnauthorized, "log in as a Kafka client would: with a password, a certificate, or a token, "+tokenTransport)
		return
	case isFromBrowser(r) && !b.isOwnHost(r.Host):
		refuse(http.StatusForbidden, fmt.Sprintf("%q is not a name of this broker; to use it, add it to http.allowed.hosts", r.Host))
		return
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // An address that cannot be parsed matches only ACLs for any host.
	b.handlers.Registry.Serve(w, r, auth.Principal{Name: who.principal, Host: from.Addr()})
}

// awaitAcknowledged reports whether this broker has acted on the changes that it has heard of. It waits for that as long as a client
// port does, since serializers seldom try again.
func (b *Broker) awaitAcknowledged(ctx context.Context) bool {
	if !b.meta.Behind() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, api.MaxStaleWait)
	defer cancel()
	return b.meta.AwaitAcknowledged(ctx) == nil
}

func (b *Broker) askForRegistryLogin(w http.ResponseWriter) {
	if b.takesPasswords() {
		w.Header().Add("WWW-Authenticate", `Basic realm="Klamm", charset="UTF-8"`)
	}
	if b.takesTokens() {
		w.Header().Add("WWW-Authenticate", `Bearer realm="Klamm"`)
	}
}

// isFromBrowser tells web pages from serializers, which may know the registry under any name, such as a container's. A browser names
// the page's origin in every request that could change something.
func isFromBrowser(r *http.Request) bool {
	return r.Header.Get("Origin") != "" || strings.HasPrefix(r.UserAgent(), "Mozilla/")
}
