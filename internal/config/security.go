package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"
)

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
	GSSAPI      = "GSSAPI"
)

// listenerPrefix begins the name of a setting that is for one listener only, as in listener.name.internal.ssl.client.auth.
const listenerPrefix = "listener.name."

// maxLoginBytesWithTokens leaves room for the tokens and tickets of users who are in many groups.
const maxLoginBytesWithTokens = 65536

// Security is how one listener protects its connections.
type Security struct {
	Listener  string
	TLS, SASL bool

	KeystoreLocation         string   `config:"ssl.keystore.location"`
	KeystoreKeyLocation      string   `config:"ssl.keystore.key.location"`
	KeystorePassword         string   `config:"ssl.keystore.password"`
	KeystoreKey              string   `config:"ssl.keystore.key"`
	KeystoreCertificateChain string   `config:"ssl.keystore.certificate.chain"`
	KeyPassword              string   `config:"ssl.key.password"`
	TruststoreLocation       string   `config:"ssl.truststore.location"`
	TruststorePassword       string   `config:"ssl.truststore.password"`
	TruststoreCertificates   string   `config:"ssl.truststore.certificates"`
	ClientAuth               string   `config:"ssl.client.auth"` // "required", "requested", "none"
	EnabledProtocols         []string `config:"ssl.enabled.protocols"`
	CipherSuites             []string `config:"ssl.cipher.suites"`
	PrincipalMappingRules    string   `config:"ssl.principal.mapping.rules"`
	EndpointIdentification   string   `config:"ssl.endpoint.identification.algorithm"`

	Mechanisms      []string      `config:"sasl.enabled.mechanisms"`
	MaxLoginBytes   int           `config:"sasl.server.max.receive.size"`
	FailedAuthDelay time.Duration `config:"connection.failed.authentication.delay.ms"`
	// MaxReauth is connections.max.reauth.ms, by mechanism.
	MaxReauth map[string]time.Duration
	// PlainUsers holds passwords by name.
	PlainUsers map[string]string
	// OAuth and Kerberos are filled in only if the listener offers their mechanisms.
	OAuth    OAuth
	Kerberos Kerberos
}

// findStatic returns the row of a broker setting, or nil. For a name under a listener's prefix it also returns the scope,
// which is "listener" or "listener.mechanism".
func findStatic(name string) (s *setting, scope string) {
	rest, prefixed := strings.CutPrefix(name, listenerPrefix)
	if !prefixed {
		return brokerTable.find(name), ""
	}
	for _, s := range listenerTable {
		if scope, ok := strings.CutSuffix(rest, "."+s.name); ok {
			return s, scope
		}
	}
	return nil, ""
}

// protocolOf returns a listener's security protocol. A listener that is not in the map must be named after its protocol.
func (b *Broker) protocolOf(listener string) string {
	return cmp.Or(b.ListenerSecurityProtocolMap[listener], listener)
}

// Security returns the settings of the listener with that name.
func (b *Broker) Security(listener string) Security {
	return b.security(listener, b.protocolOf(listener))
}

// security resolves a listener's settings. The one under its own prefix wins over the broker's, and one under a mechanism's
// prefix wins over both.
func (b *Broker) security(listener, protocol string) Security {
	s := Security{
		Listener: listener, MaxReauth: map[string]time.Duration{},
		TLS: protocol == "SSL" || protocol == "SASL_SSL", SASL: protocol == "SASL_PLAINTEXT" || protocol == "SASL_SSL",
	}

	own := listenerPrefix + strings.ToLower(listener) + "."
	value := func(name string) string {
		if v, ok := b.static[own+name]; ok {
			return v
		}
		return b.value(name)
	}
	fillFields(&s, value)

	// As in Kafka (KIP-684), a SASL listener asks for certificates only if the setting has that listener's own prefix.
	if s.SASL {
		s.ClientAuth = cmp.Or(b.static[own+"ssl.client.auth"], "none")
	}

	for _, mechanism := range s.Mechanisms {
		ofMechanism := func(name string) string {
			return cmp.Or(b.static[own+strings.ToLower(mechanism)+"."+name], value(name))
		}
		s.MaxReauth[mechanism] = duration(toInt(ofMechanism("connections.max.reauth.ms")), time.Millisecond)
		// The entry was checked when it was loaded, and one that is missing has no options.
		_, options, _ := ParseLoginModule(b.static[jaasName(listener, mechanism)])
		switch mechanism {
		case Plain:
			s.PlainUsers, _ = parseJAAS(b.static[plainJAASName(listener)])
		case OAuthBearer:
			s.OAuth = newOAuth(ofMechanism, options)
		case GSSAPI:
			s.Kerberos = newKerberos(ofMechanism, options)
		}
	}

	const maxLogin = "sasl.server.max.receive.size"
	if (s.offers(OAuthBearer) || s.offers(GSSAPI)) && b.static[own+maxLogin] == "" && b.static[maxLogin] == "" {
		s.MaxLoginBytes = maxLoginBytesWithTokens
	}
	return s
}

// Authenticates reports whether every client has to say who it is.
func (s *Security) Authenticates() bool { return s.SASL || s.TLS && s.ClientAuth == "required" }

// PeerSecurity returns the settings of the peer port. It carries what Kafka sends to its controller listener and to its
// inter-broker listener, so it has TLS or SASL if either does.
func (b *Broker) PeerSecurity() Security {
	s := b.security(b.SecurityInterBrokerProtocol, b.SecurityInterBrokerProtocol)
	if b.InterBrokerListenerName != "" {
		s = b.Security(b.InterBrokerListenerName)
	}
	if len(b.ControllerListenerNames) > 0 {
		controller := b.Security(b.ControllerListenerNames[0])
		sasl := s.SASL || controller.SASL
		if controller.TLS {
			s = controller
		}
		s.SASL = sasl
	}
	return s
}

// InitialUsers returns the passwords of the SCRAM users that a cluster which has never had one is given.
func (b *Broker) InitialUsers() map[string]string {
	users := map[string]string{}
	maps.Copy(users, b.initialUsers)
	if b.InitialUserName != "" {
		users[b.InitialUserName] = b.InitialUserPassword
	}
	return users
}

func (b *Broker) checkSecurity() error {
	if (b.InitialUserName == "") != (b.InitialUserPassword == "") {
		return errors.New("initial.user.name and initial.user.password must be set together")
	}
	return nil
}

// parseSuperUsers splits at semicolons, because the name in a certificate may hold commas.
func parseSuperUsers(value string) (principals []string, err error) {
	for item := range strings.SplitSeq(value, ";") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		if !strings.Contains(item, ":") {
			return nil, fmt.Errorf("%q is not User:NAME", item)
		}
		principals = append(principals, item)
	}
	return principals, nil
}
