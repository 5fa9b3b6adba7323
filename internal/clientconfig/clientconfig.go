// Package clientconfig turns a Kafka client.properties into the TLS settings, the login and the options of a franz-go client. The CLI
// and mirrors use it. It is not a supported API.
//
// It takes the names of Kafka's Java client, and librdkafka's for the same things. Settings that do not bear on reaching a cluster are
// left to the caller. A way to log in that it lacks is an error, and is never passed over. No error holds a secret.
//
// The package starts no goroutine and has no mutex. Read this file first, and then sasl.go.
package clientconfig

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/keystore"
	"github.com/klamm-mq/klamm/internal/textfile"
)

const (
	// dialTimeout covers the TLS handshake too. It is kgo's default.
	dialTimeout  = 10 * time.Second
	maxFileBytes = 1 << 20
)

// ErrTLS is in the error for ssl.* settings, or stores, that cannot be used.
var ErrTLS = errors.New("cannot set up TLS")

// Env is the world outside a client. A zero field means the real thing.
type Env struct {
	// Dial reaches brokers, and the issuer of tokens.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// ReadFile reads the properties, and the stores, tokens and keytabs that they name.
	ReadFile func(path string) ([]byte, error)
	// Getenv serves ${env:NAME} placeholders, KRB5_CONFIG and KRB5CCNAME.
	Getenv func(name string) string
}

func (e Env) withDefaults() Env {
	if e.Dial == nil {
		e.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		}
	}
	if e.ReadFile == nil {
		e.ReadFile = os.ReadFile
	}
	if e.Getenv == nil {
		e.Getenv = os.Getenv
	}
	return e
}

func (e Env) readText(path string) (string, error) {
	content, err := e.ReadFile(path)
	if err != nil {
		return "", err
	}
	content, err = textfile.Decode(content)
	return string(content), err
}

// Config says how to reach a cluster. It is safe for concurrent use, and may serve several clients.
type Config struct {
	// Brokers is bootstrap.servers, as host:port. It is empty if that is not set.
	Brokers []string
	// TLS is nil without TLS, and SASL without a login.
	TLS  *tls.Config
	SASL sasl.Mechanism
	// User is the name that PLAIN or SCRAM logs in with.
	User string
	// Authorization returns the same login as the value of HTTP's header. It is nil without a password or a token.
	Authorization func(ctx context.Context) (string, error)
	// Values has all the settings, secrets included.
	Values map[string]string

	env Env
}

// Read returns the settings in a properties file, with their placeholders expanded.
func Read(path string, env Env) (map[string]string, error) {
	env = env.withDefaults()
	content, err := env.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s has more than %d bytes", path, maxFileBytes)
	}
	values, err := config.ParseClientProperties(content, env.Getenv)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return values, nil
}

// Load is New for the settings in a properties file.
func Load(path string, env Env) (*Config, error) {
	values, err := Read(path, env)
	if err != nil {
		return nil, err
	}
	c, err := New(values, env)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// New checks the settings and reads the stores that they name. It asks no server.
func New(values map[string]string, env Env) (*Config, error) {
	c := &Config{Brokers: SplitBrokers(values["bootstrap.servers"]), Values: values, env: env.withDefaults()}
	hasTLS, hasSASL, err := Protocol(values)
	if err != nil {
		return nil, err
	}
	if hasTLS {
		c.TLS, err = c.newTLS()
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrTLS, err)
		}
	}
	if hasSASL {
		c.SASL, err = c.newMechanism()
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Protocol returns what security.protocol asks for. As in Kafka, it alone decides whether the ssl.* and sasl.* settings apply.
func Protocol(values map[string]string) (hasTLS, hasSASL bool, err error) {
	switch protocol := strings.ToUpper(values["security.protocol"]); protocol {
	case "", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
		return strings.HasSuffix(protocol, "SSL"), strings.HasPrefix(protocol, "SASL"), nil
	default:
		return false, false, fmt.Errorf("security.protocol %.40q is not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", protocol)
	}
}

// SplitBrokers splits a list of addresses. As Kafka's clients do, it also takes a listener's URL, such as PLAINTEXT://host:9092.
func SplitBrokers(list string) []string {
	addrs := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for i, item := range addrs {
		if _, addr, ok := strings.Cut(item, "://"); ok {
			addrs[i] = addr
		}
	}
	return addrs
}

func (c *Config) newTLS() (*tls.Config, error) {
	values := maps.Clone(c.Values)
	if values["ssl.engine.factory.class"] != "" || values["ssl.crl.location"] != "" {
		return nil, errors.New("ssl.engine.factory.class and ssl.crl.location are not supported")
	}

	// librdkafka has the certificate and the key in two PEM files, of which either may hold both.
	if certificate, key := values["ssl.certificate.location"], values["ssl.key.location"]; certificate != "" || key != "" {
		var certificateErr, keyErr error
		values["ssl.keystore.key"], keyErr = c.env.readText(cmp.Or(key, certificate))
		if key != "" && certificate != "" && key != certificate {
			values["ssl.keystore.certificate.chain"], certificateErr = c.env.readText(certificate)
		}
		if err := cmp.Or(certificateErr, keyErr); err != nil {
			return nil, fmt.Errorf("key store: %w", err)
		}
	}

	settings := config.ClientTLS(values)
	if strings.EqualFold(settings.EndpointIdentification, "none") {
		settings.EndpointIdentification = ""
	}
	secured, err := keystore.ClientConfig(settings, c.env.ReadFile)
	authorities := values["ssl.ca.location"]
	if err != nil || authorities == "" || secured.RootCAs != nil {
		return secured, err
	}

	// This is often a system's bundle, in which a certificate that Go cannot parse must not spoil the others.
	bundle, err := c.env.readText(authorities)
	secured.RootCAs = x509.NewCertPool()
	if err == nil && !secured.RootCAs.AppendCertsFromPEM([]byte(bundle)) {
		err = fmt.Errorf("%s holds no PEM certificate", authorities)
	}
	return secured, err
}

// Dial connects to a broker, and finishes any TLS handshake.
func (c *Config) Dial(ctx context.Context, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := c.env.Dial(ctx, addr)
	if err != nil || c.TLS == nil {
		return conn, err
	}

	settings := c.TLS.Clone()
	settings.ServerName, _, _ = net.SplitHostPort(addr)
	secured := tls.Client(conn, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

// Options returns the seeds, the dialer and the login for kgo.NewClient. Without Brokers, the caller must add seeds.
func (c *Config) Options() []kgo.Opt {
	opts := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.Dialer(func(ctx context.Context, _, addr string) (net.Conn, error) { return c.Dial(ctx, addr) }),
	}
	if c.SASL != nil {
		opts = append(opts, kgo.SASL(c.SASL))
	}
	return opts
}
