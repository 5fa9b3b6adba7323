package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/clientconfig"
	"github.com/klamm-mq/klamm/protocol/private"
)

const defaultBrokers = "127.0.0.1:9092"

// connectionFlags say how to reach the cluster.
type connectionFlags struct {
	brokers                   string
	profile, commandConfig    string
	tls                       bool
	ca, cert, key             string // These are paths of PEM files.
	user, password, mechanism string
	tokenURL, clientID, scope string
	timeout                   time.Duration // It bounds each exchange.
	wait                      time.Duration // It bounds the attempts to reach the first broker.

	// cluster is what the flags, any file and the environment come to. Only a session's copy of the flags has it.
	cluster *clientconfig.Config
}

func (c *connectionFlags) addFlags(cmd *cobra.Command) {
	c.addClusterFlags(cmd)
	cmd.Flags().DurationVar(&c.timeout, "timeout", 30*time.Second, "how long to wait for each answer")
	cmd.Flags().DurationVar(&c.wait, "wait", 0, "how long to keep trying while no broker is up")
}

// addClusterFlags adds the flags that a profile can stand for.
func (c *connectionFlags) addClusterFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&c.brokers, "brokers", "b", "", "the cluster, as `HOST:PORT,...` (default $KLAMM_BROKERS, or "+defaultBrokers+")")
	flags.StringVar(&c.profile, "profile", "", "connect as the profile `NAME` says; see klamm profile ($KLAMM_PROFILE)")
	flags.StringVar(&c.commandConfig, "command-config", "", "connect as `FILE`, a Kafka client.properties, says")
	flags.BoolVar(&c.tls, "tls", false, "use TLS; any other --tls flag implies it ($KLAMM_TLS=true)")
	flags.StringVar(&c.ca, "tls-ca", "", "a PEM `FILE` of authorities to trust instead of the system's ($KLAMM_TLS_CA)")
	flags.StringVar(&c.cert, "tls-cert", "", "a PEM `FILE` with the client's certificate ($KLAMM_TLS_CERT)")
	flags.StringVar(&c.key, "tls-key", "", "a PEM `FILE` with its key, if that is kept apart ($KLAMM_TLS_KEY)")
	flags.StringVar(&c.user, "user", "", "log in with SASL as `NAME` ($KLAMM_USER)")
	flags.StringVar(&c.password, "password", "", "the user's `PASSWORD`; prefer $KLAMM_PASSWORD, which ps does not show")
	flags.StringVar(&c.mechanism, "sasl", "",
		"the `MECHANISM`: scram-sha-256 (default), scram-sha-512, plain, oauthbearer (with $KLAMM_TOKEN) or gssapi ($KLAMM_SASL)")
	flags.StringVar(&c.tokenURL, "token-url", "", "get tokens from an issuer's `URL`, or read them from a file: URL ($KLAMM_TOKEN_URL)")
	flags.StringVar(&c.clientID, "oauth-client-id", "",
		"the client's `ID` at the issuer ($KLAMM_OAUTH_CLIENT_ID); its secret is in $KLAMM_OAUTH_CLIENT_SECRET")
	flags.StringVar(&c.scope, "oauth-scope", "", "the `SCOPE` to ask the issuer for ($KLAMM_OAUTH_SCOPE)")
	completeFlag(cmd, "sasl", mechanismNames()...)
}

func mechanismNames() []string {
	return []string{"scram-sha-256", "scram-sha-512", "plain", "oauthbearer", "gssapi"}
}

// configure works out how the session reaches the cluster. Its clients dial no address that is among its silent brokers.
func (s *session) configure() error {
	if s.connection.timeout <= 0 {
		return errors.New("--timeout must be above 0, such as 30s")
	}
	file, source, err := s.readConnectionFile()
	if err != nil {
		return err
	}
	values, err := s.connection.settings(file, s.Getenv)
	if err != nil {
		return err
	}
	if err := checkSecrets(values); err != nil {
		return err
	}
	cluster, err := s.newClientConfig(values, source)
	if err != nil {
		return err
	}

	s.config = s.connection
	s.config.cluster = cluster
	s.config.brokers, s.config.tls, s.config.user = values[brokersSetting], cluster.TLS != nil, cluster.User
	if cluster.SASL != nil {
		s.config.mechanism = normalize(cluster.SASL.Name())
	}

	dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return cluster.Dial(ctx, addr) }
	s.clientOptions = append(cluster.Options(),
		kgo.Dialer(s.silent.guard(dial)),
		kgo.ClientID("klamm-cli"),
		kgo.DisableClientMetrics(),
		// kgo's defaults suit a service. A person waits for a command, so it looks for a new leader and retries sooner.
		kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RetryTimeout(s.config.timeout),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return min(time.Duration(tries)*50*time.Millisecond, time.Second) }),
	)
	s.clientOptions = append(s.clientOptions, private.ClientOptions()...)
	return nil
}

// newClientConfig says in its errors where the settings came from. Source is the path of their file, or "" if there is none.
func (a *app) newClientConfig(values map[string]string, source string) (*clientconfig.Config, error) {
	cluster, err := clientconfig.New(values, clientconfig.Env{Getenv: a.Getenv})
	switch {
	case err == nil:
		return cluster, nil
	case source != "":
		return nil, fmt.Errorf("%s: %w", source, err)
	case errors.Is(err, clientconfig.ErrTLS):
		return nil, fmt.Errorf("%w\nCheck --tls-ca, --tls-cert and --tls-key", err)
	}
	return nil, err
}
