package auth

import (
	"fmt"
	"os"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kerberos"
)

// gssapiRefused is all that a client learns of why its ticket was refused.
const gssapiRefused = "Authentication failed due to invalid credentials with SASL mechanism GSSAPI"

// gssapiMechanism is SASL/GSSAPI (RFC 4752) with Kerberos. As in Kafka, a session may outlast its ticket.
type gssapiMechanism struct {
	acceptor *kerberos.Acceptor
	rules    kerberos.Rules
}

func newGSSAPIMechanism(settings config.Kerberos, env Env) (gssapiMechanism, error) {
	read := func() ([]byte, error) { return os.ReadFile(kerberos.FilePath(settings.KeyTab)) }
	acceptor, err := kerberos.NewAcceptor(settings.Principal, read, env.Now, env.Replays)
	if err != nil {
		return gssapiMechanism{}, fmt.Errorf("the keytab %s: %w", settings.KeyTab, err)
	}
	own := acceptor.Principal()
	if settings.ServiceName != "" && settings.ServiceName != own.Components[0] {
		return gssapiMechanism{}, fmt.Errorf("sasl.kerberos.service.name is %q, and the principal is %s", settings.ServiceName, own)
	}

	rules, err := kerberos.ParseRules(settings.Rules, own.Realm)
	if err != nil {
		return gssapiMechanism{}, fmt.Errorf("sasl.kerberos.principal.to.local.rules: %w", err)
	}
	return gssapiMechanism{acceptor, rules}, nil
}

func (m gssapiMechanism) Begin() Exchange { return &gssapiExchange{m.acceptor.Begin(), m.rules} }

type gssapiExchange struct {
	exchange *kerberos.Exchange
	rules    kerberos.Rules
}

func (e *gssapiExchange) ClaimedUser() string { return e.exchange.Client().String() }

func (e *gssapiExchange) Step(token []byte) ([]byte, *Identity, error) {
	reply, done, err := e.exchange.Step(token)
	if err != nil {
		return nil, nil, &refusal{gssapiRefused, err}
	}
	if !done {
		return reply, nil, nil
	}

	user, err := e.rules.Apply(e.exchange.Client())
	if err != nil {
		return nil, nil, &refusal{gssapiRefused, fmt.Errorf("sasl.kerberos.principal.to.local.rules: %w", err)}
	}
	return nil, &Identity{User: user}, nil
}
