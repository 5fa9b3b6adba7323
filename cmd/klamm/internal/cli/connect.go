package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/internal/textfile"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	defaultBrokers = "127.0.0.1:9092"
	dialTimeout    = 10 * time.Second // It is kgo's default.
)

// connectionFlags say how to reach the cluster.
type connectionFlags struct {
	brokers                   string
	tls                       bool
	ca, cert, key             string // These are paths of PEM files.
	user, password, mechanism string
	timeout                   time.Duration // It bounds each exchange.
	wait                      time.Duration // It bounds the attempts to reach the first broker.
}

func (c *connectionFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&c.brokers, "brokers", "b", "", "the cluster, as `HOST:PORT,...` (default $KLAMM_BROKERS, or "+defaultBrokers+")")
	flags.BoolVar(&c.tls, "tls", false, "use TLS; any other --tls flag implies it ($KLAMM_TLS=true)")
	flags.StringVar(&c.ca, "tls-ca", "", "a PEM `FILE` of authorities to trust instead of the system's ($KLAMM_TLS_CA)")
	flags.StringVar(&c.cert, "tls-cert", "", "a PEM `FILE` with the client's certificate ($KLAMM_TLS_CERT)")
	flags.StringVar(&c.key, "tls-key", "", "a PEM `FILE` with its key, if that is kept apart ($KLAMM_TLS_KEY)")
	flags.StringVar(&c.user, "user", "", "log in with SASL as `NAME` ($KLAMM_USER)")
	flags.StringVar(&c.password, "password", "", "the user's `PASSWORD`; prefer $KLAMM_PASSWORD, which ps does not show")
	flags.StringVar(&c.mechanism, "sasl", "", "the `MECHANISM`: scram-sha-256 (default), scram-sha-512 or plain ($KLAMM_SASL)")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Second, "how long to wait for each answer")
	flags.DurationVar(&c.wait, "wait", 0, "how long to keep trying while no broker is up")
	completeFlag(cmd, "sasl", "scram-sha-256", "scram-sha-512", "plain")
}

// withEnvironment fills in the flags that were left out from their environment variables.
func (c connectionFlags) withEnvironment(getenv func(string) string) connectionFlags {
	c.brokers = cmp.Or(c.brokers, getenv("KLAMM_BROKERS"), defaultBrokers)
	c.ca = cmp.Or(c.ca, getenv("KLAMM_TLS_CA"))
	c.cert = cmp.Or(c.cert, getenv("KLAMM_TLS_CERT"))
	c.key = cmp.Or(c.key, getenv("KLAMM_TLS_KEY"))
	c.user = cmp.Or(c.user, getenv("KLAMM_USER"))
	c.password = cmp.Or(c.password, getenv("KLAMM_PASSWORD"))
	c.mechanism = cmp.Or(c.mechanism, getenv("KLAMM_SASL"))

	// Any value but a clear no turns TLS on, so that a misspelt yes cannot send a password in the clear.
	variableSaysTLS := !slices.Contains([]string{"", "0", "false", "no", "off"}, normalize(getenv("KLAMM_TLS")))
	hasTLSFile := c.ca != "" || c.cert != "" || c.key != ""
	c.tls = c.tls || hasTLSFile || variableSaysTLS
	return c
}

// seeds splits --brokers. As Kafka's clients do, it also takes a listener's URL, such as PLAINTEXT://host:9092.
func (c connectionFlags) seeds() []string {
	seeds := strings.Fields(strings.ReplaceAll(c.brokers, ",", " "))
	for i, seed := range seeds {
		if _, addr, ok := strings.Cut(seed, "://"); ok {
			seeds[i] = addr
		}
	}
	return seeds
}

// clientOptions are shared by every kgo client of a command. The clients dial no address that is in silent.
func (c connectionFlags) clientOptions(silent *silentBrokers) ([]kgo.Opt, error) {
	if c.timeout <= 0 {
		return nil, errors.New("--timeout must be above 0, such as 30s")
	}
	opts := []kgo.Opt{
		kgo.SeedBrokers(c.seeds()...),
		kgo.ClientID("klamm-cli"),
		kgo.DisableClientMetrics(),
		// kgo's defaults suit a service. A person waits for a command, so it looks for a new leader and retries sooner.
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.RetryTimeout(c.timeout),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Duration(tries)*50*time.Millisecond, time.Second) }),
	}

	opts = append(opts, private.ClientOptions()...)

	plainDialer := &net.Dialer{Timeout: dialTimeout}
	dial := plainDialer.DialContext
	if c.tls {
		config, err := c.tlsConfig()
		if err != nil {
			return nil, err
		}
		dial = (&tls.Dialer{NetDialer: plainDialer, Config: config}).DialContext
	}
	opts = append(opts, kgo.Dialer(silent.guard(dial)))

	if c.user != "" || c.password != "" || c.mechanism != "" {
		mechanism, err := c.saslMechanism()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

func (c connectionFlags) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.ca != "" {
		pem, err := textfile.Read(c.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", c.ca)
		}
	}

	if c.cert != "" || c.key != "" {
		// One file may hold both.
		pair, err := readKeyPair(cmp.Or(c.cert, c.key), cmp.Or(c.key, c.cert))
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// readKeyPair is tls.LoadX509KeyPair for files that may have a byte-order mark or be UTF-16.
func readKeyPair(certPath, keyPath string) (tls.Certificate, error) {
	cert, err := textfile.Read(certPath)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := textfile.Read(keyPath)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

func (c connectionFlags) saslMechanism() (sasl.Mechanism, error) {
	if c.user == "" || c.password == "" {
		return nil, errors.New("logging in takes both --user and a password, in $KLAMM_PASSWORD or --password")
	}
	switch normalize(c.mechanism) {
	case "", "scram-sha-256":
		return scram.Auth{User: c.user, Pass: c.password}.AsSha256Mechanism(), nil
	case "scram-sha-512":
		return scram.Auth{User: c.user, Pass: c.password}.AsSha512Mechanism(), nil
	case "plain":
		return plain.Auth{User: c.user, Pass: c.password}.AsMechanism(), nil
	}
	return nil, fmt.Errorf("--sasl %q: want scram-sha-256, scram-sha-512 or plain", c.mechanism)
}
