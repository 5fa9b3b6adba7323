package keystore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
)

const (
	issuerTimeout        = 10 * time.Second
	maxIssuerRedirects   = 5
	maxIssuerHeaderBytes = 64 << 10
)

// IssuerClient returns the client for an issuer of tokens. As in Kafka, the ssl.* options of the OAuthBearerLoginModule name its
// stores, and without them it trusts the system's authorities. It heeds HTTPS_PROXY, and keeps no idle connection.
func IssuerClient(options map[string]string, dial func(context.Context, string) (net.Conn, error), read ReadFile) (*http.Client, error) {
	secured, err := ClientConfig(config.ClientTLS(options), read)
	if err != nil {
		return nil, fmt.Errorf("the ssl options in sasl.jaas.config: %w", err)
	}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return dial(ctx, addr) },
		Proxy:       http.ProxyFromEnvironment, TLSClientConfig: secured, TLSHandshakeTimeout: issuerTimeout,
		DisableKeepAlives: true, MaxResponseHeaderBytes: maxIssuerHeaderBytes,
	}
	return &http.Client{Transport: transport, Timeout: issuerTimeout, CheckRedirect: checkRedirect}, nil
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) > maxIssuerRedirects {
		return errors.New("too many redirects")
	}
	if earlier[len(earlier)-1].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("a redirect leads from HTTPS to HTTP")
	}
	return nil
}

// ClientConfig returns a client's TLS settings. Both stores are optional, and without a trust store it trusts the system's authorities.
func ClientConfig(settings *config.Security, read ReadFile) (*tls.Config, error) {
	cfg := new(tls.Config)
	trusted, err := Trusted(settings, read)
	if err != nil {
		return nil, fmt.Errorf("trust store: %w", err)
	}
	if trusted != nil {
		cfg.RootCAs = Pool(trusted)
	}

	if settings.KeystoreLocation != "" || settings.KeystoreKey != "" || settings.KeystoreCertificateChain != "" {
		own, err := KeyPair(settings, read)
		if err != nil {
			return nil, fmt.Errorf("key store: %w", err)
		}
		cfg.Certificates = []tls.Certificate{own}
	}

	if settings.EndpointIdentification == "" {
		// crypto/tls cannot skip the host name alone, so the chain is verified here.
		cfg.InsecureSkipVerify = true
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			if _, err := chain[0].Verify(x509.VerifyOptions{Roots: cfg.RootCAs, Intermediates: Pool(chain[1:])}); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
			}
			return nil
		}
	}
	return cfg, ApplyVersionsAndSuites(cfg, settings)
}
