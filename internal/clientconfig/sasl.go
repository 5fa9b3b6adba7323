package clientconfig

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kerberos"
)

// Mechanism returns the name of the settings' SASL mechanism in upper case, or "" if they name none.
func Mechanism(values map[string]string) string {
	return strings.ToUpper(cmp.Or(values["sasl.mechanism"], values["sasl.mechanisms"]))
}

// newMechanism lets a setting of its own win over the same thing in sasl.jaas.config.
func (c *Config) newMechanism() (sasl.Mechanism, error) {
	if err := c.checkHandlers(); err != nil {
		return nil, err
	}
	options, err := c.moduleOptions()
	if err != nil {
		return nil, fmt.Errorf("sasl.jaas.config: %w", err)
	}

	// Kerberos is the default of Kafka's clients.
	switch name := cmp.Or(Mechanism(c.Values), config.GSSAPI); name {
	case config.Plain, config.ScramSHA256, config.ScramSHA512:
		return c.newPasswordMechanism(name, options)
	case config.OAuthBearer:
		return c.newOAuthMechanism(options)
	case config.GSSAPI:
		return c.newKerberosMechanism(options)
	default:
		return nil, fmt.Errorf("sasl.mechanism %.40q is not PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI", name)
	}
}

// checkHandlers refuses Java classes that would log in by other means than those of this package.
func (c *Config) checkHandlers() error {
	for _, name := range []string{
		"sasl.login.class", "sasl.login.callback.handler.class", "sasl.client.callback.handler.class",
		"sasl.oauthbearer.jwt.retriever.class",
	} {
		class := c.Values[name]
		isKafkas := strings.HasPrefix(class, "org.apache.kafka.common.security.") && !strings.HasSuffix(class, ".JwtBearerJwtRetriever")
		if class != "" && !isKafkas {
			return fmt.Errorf("%s: the class %.200q is not supported", name, class)
		}
	}
	return nil
}

func (c *Config) moduleOptions() (map[string]string, error) {
	entry := c.Values["sasl.jaas.config"]
	if entry == "" {
		return nil, nil
	}
	_, options, err := config.ParseLoginModule(entry)
	return options, err
}

func (c *Config) newPasswordMechanism(name string, options map[string]string) (sasl.Mechanism, error) {
	c.User = cmp.Or(c.Values["sasl.username"], options["username"])
	password := cmp.Or(c.Values["sasl.password"], options["password"])
	if c.User == "" || password == "" {
		return nil, fmt.Errorf("%s needs the options username and password in sasl.jaas.config, or sasl.username and sasl.password", name)
	}

	c.Authorization = func(context.Context) (string, error) {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.User+":"+password)), nil
	}

	// A delegation token of Kafka's logs in as a SCRAM user does.
	credential := scram.Auth{User: c.User, Pass: password, IsToken: strings.EqualFold(options["tokenauth"], "true")}
	switch name {
	case config.ScramSHA256:
		return credential.AsSha256Mechanism(), nil
	case config.ScramSHA512:
		return credential.AsSha512Mechanism(), nil
	}
	return plain.Auth{User: c.User, Pass: password}.AsMechanism(), nil
}

func (c *Config) newKerberosMechanism(options map[string]string) (sasl.Mechanism, error) {
	if options["username"] != "" || c.Values["sasl.username"] != "" {
		return nil, errors.New("a user name needs sasl.mechanism to be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512; its default is GSSAPI")
	}

	configPath, _, _ := strings.Cut(c.env.Getenv("KRB5_CONFIG"), ":")
	initiator := kerberos.Initiator{
		Service:     cmp.Or(c.Values["sasl.kerberos.service.name"], options["serviceName"], "kafka"),
		ConfigPath:  cmp.Or(configPath, "/etc/krb5.conf"),
		KeyTab:      cmp.Or(c.Values["sasl.kerberos.keytab"], options["keyTab"]),
		Principal:   cmp.Or(c.Values["sasl.kerberos.principal"], options["principal"]),
		TicketCache: cmp.Or(options["ticketCache"], c.env.Getenv("KRB5CCNAME"), fmt.Sprint("/tmp/krb5cc_", os.Getuid())),
		ReadFile:    c.env.ReadFile,
	}
	if initiator.KeyTab != "" && initiator.Principal == "" {
		return nil, errors.New("GSSAPI needs a principal beside its keytab")
	}
	return initiator, nil
}
