package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/admin/subjects"
	"github.com/klamm-mq/klamm/internal/clientconfig"
	"github.com/klamm-mq/klamm/internal/retry"
)

const defaultRegistryPort = "8081"

func (a *app) addRegistryFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.registry, "registry", "", "the schema registry's `URL`, or its HOST:PORT ($KLAMM_REGISTRY)")
}

// registryClient returns nil if neither --registry nor its variable is set.
func (s *session) registryClient() (*subjects.Client, error) {
	address := strings.TrimSpace(cmp.Or(s.registry, s.Getenv("KLAMM_REGISTRY")))
	if address == "" {
		return nil, nil
	}
	return s.config.registryAt(address)
}

// registryAt returns a client that has the login and the TLS settings of the brokers. Those also decide the scheme of a bare address.
func (c connectionFlags) registryAt(address string) (*subjects.Client, error) {
	switch {
	case strings.Contains(address, "://"):
	case c.tls:
		address = "https://" + address
	default:
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, errors.New("--registry: want a URL such as http://localhost:8081")
	}

	cluster := cmp.Or(c.cluster, new(clientconfig.Config))
	transport := &http.Transport{DialContext: new(net.Dialer).DialContext, TLSClientConfig: cluster.TLS}
	return &subjects.Client{URL: address, HTTP: &http.Client{
		Transport: registryLogin{transport, cluster}, Timeout: c.timeout,
		// A redirect would take the login to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// registryLogin adds the user's login to each request, unless the URL has one of its own.
type registryLogin struct {
	*http.Transport
	cluster *clientconfig.Config
}

func (l registryLogin) RoundTrip(r *http.Request) (*http.Response, error) {
	if l.cluster.Authorization == nil || r.Header.Get("Authorization") != "" {
		return l.Transport.RoundTrip(r)
	}
	host := r.URL.Hostname()
	if l.cluster.TLS != nil && r.URL.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return l.withoutLogin(r)
	}

	login, err := l.cluster.Authorization(r.Context())
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", login)
	return l.Transport.RoundTrip(r)
}

// withoutLogin keeps a secret that is meant to travel under TLS from crossing the network in clear. An open registry does not need it.
func (l registryLogin) withoutLogin(r *http.Request) (*http.Response, error) {
	resp, err := l.Transport.RoundTrip(r)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	_ = resp.Body.Close()
	return nil, errors.New("the registry wants a login, and one that is set up with TLS is not sent in clear; name it with https://")
}

// registryAction is the body of a command that talks to the registry alone.
type registryAction func(ctx context.Context, registry *subjects.Client, args []string) error

// registryCommand is like longRunningCommand. Without --registry, it looks for the registry on the first broker's host.
func (a *app) registryCommand(cmd *cobra.Command, do registryAction) *cobra.Command {
	a.addJSONFlag(cmd)
	a.addRegistryFlag(cmd)
	a.connection.addFlags(cmd)
	readIntegersAsDecimal(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s := &session{app: a}
		if err := s.configure(); err != nil {
			return err
		}
		registry, err := s.registryClient()
		if registry == nil && err == nil {
			registry, err = s.config.registryAt(s.config.defaultRegistry())
		}
		if err != nil {
			return err
		}
		defer registry.HTTP.CloseIdleConnections()
		s.awaitRegistry(cmd.Context(), registry)
		return explainRegistry(do(cmd.Context(), registry, args))
	}
	return cmd
}

func (c connectionFlags) defaultRegistry() string {
	first := append(clientconfig.SplitBrokers(c.brokers), defaultBrokers)[0]
	return net.JoinHostPort((&url.URL{Host: first}).Hostname(), defaultRegistryPort)
}

// awaitRegistry returns once the registry takes connections, or --wait is over. The command then reports what is wrong.
func (s *session) awaitRegistry(ctx context.Context, registry *subjects.Client) {
	if s.config.wait <= 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.config.wait)
	defer cancel()
	for {
		_, unreachable := errors.AsType[*net.OpError](registry.Do(ctx, http.MethodGet, "/", nil, nil))
		if !unreachable || !retry.Sleep(ctx, nil, pollInterval) {
			return
		}
	}
}

// explainRegistry adds what to do next to an error, if the error tells.
func explainRegistry(err error) error {
	var advice string
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		advice = "start the broker with --registry 127.0.0.1:8081, or name the registry with --registry"
	case errors.Is(err, http.ErrSchemeMismatch):
		advice = "this registry has no TLS, so name it with --registry http://HOST:PORT"
	case subjects.HasCode(err, http.StatusUnauthorized):
		advice = "check --user and $KLAMM_PASSWORD, or the token"
	case subjects.HasCode(err, subjects.Forbidden):
		advice = "log in as another user, or have an administrator allow this with klamm acl create"
	case subjects.HasCode(err, subjects.SubjectNotFound, subjects.VersionNotFound):
		advice = "the command klamm schema list shows the subjects, and with a subject its versions"
	default:
		return err
	}
	return fmt.Errorf("%w\n%s", err, sentence(advice))
}
