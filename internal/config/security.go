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
)

const listenerPrefix = "listener.name."

// Security is how one listener protects its connections.
type Security struct {
	Listener  string
	TLS, SASL bool

	KeystoreLocation         string   `config:"ssl.keystore.location"`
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
}

// listenerRows are the settings that a listener can have for itself.
func listenerRows() []setting {
	free := bounds{}
	const sniffed = " The format is read from the content."
	return []setting{
		row("ssl.keystore.location", text, none, free, static, "PEM or PKCS12 file with the broker's key and certificates. It is read again when it changes."),
		row("ssl.keystore.password", password, none, free, static, "Password of a PKCS12 key store."),
		row("ssl.keystore.key", password, none, free, static, "The broker's key as PEM text, in place of a file."),
		row("ssl.keystore.certificate.chain", password, none, free, static, "The broker's certificates as PEM text, in place of a file."),
		row("ssl.keystore.type", text, none, free, inert, "Format of the key store."+sniffed),
		row("ssl.key.password", password, none, free, static, "Password of an encrypted PEM key."),
		row("ssl.truststore.location", text, none, free, static, "PEM or PKCS12 file with the authorities that sign clients' and brokers' certificates. It is read again when it changes."),
		row("ssl.truststore.password", password, none, free, static, "Password of a PKCS12 trust store."),
		row("ssl.truststore.certificates", password, none, free, static, "The trusted authorities as PEM text, in place of a file."),
		row("ssl.truststore.type", text, none, free, inert, "Format of the trust store."+sniffed),
		row("ssl.client.auth", text, "none", oneOf("required", "requested", "none"), static, "Whether clients show a certificate. A SASL_SSL listener heeds it only under its own prefix."),
		row("ssl.enabled.protocols", list, "TLSv1.2,TLSv1.3", notEmpty(oneOf("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")), static, "TLS versions on offer. Those before 1.2 never are."),
		row("ssl.cipher.suites", list, "", free, static, "Cipher suites on offer for TLS 1.2. Naming any suite of TLS 1.3 offers all three. Empty: Go's defaults."),
		row("ssl.principal.mapping.rules", text, "DEFAULT", free, static, "Rules that turn a certificate's subject into a user name."),
		row("ssl.endpoint.identification.algorithm", text, "https", oneOf("https", ""), static, "Whether a broker checks the host name in another broker's certificate; empty is no."),

		row("sasl.enabled.mechanisms", list, ScramSHA256+","+ScramSHA512, mechanisms(), static, "SASL mechanisms on offer."),
		row("sasl.jaas.config", password, none, parsedBy("a JAAS entry", parseJAAS), static, "With the prefix `listener.name.NAME.plain.`: the users of PLAIN, as `user_NAME=\"PASSWORD\"` options of PlainLoginModule."),
		row("sasl.server.max.receive.size", integer, "16384", atLeast(512), static, "Largest request before login."),
		row("connections.max.reauth.ms", long, "0", atLeast(0), static, "Time after which a SASL client must log in again; 0 is never."),
		row("connection.failed.authentication.delay.ms", integer, "100", atLeast(0), static, "Pause before a failed login is answered."),
	}
}

// mechanisms admits any name, since only a listener with SASL would offer it. checkMechanisms looks at those.
func mechanisms() bounds {
	b := oneOf(supportedMechanisms()...)
	b.open = true
	return b
}

func accessRows() []setting {
	free := bounds{}
	return []setting{
		row("security.inter.broker.protocol", text, "PLAINTEXT", oneOf("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"), static, "Protection of the peer port. cluster.secret takes the place of SASL."),
		row("initial.user.name", text, none, free, static, "A SCRAM user that is created if the cluster has never had one."),
		row("initial.user.password", password, none, free, static, "That user's password."),
		row("authorizer.class.name", text, none, oneOf("org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"), static, "Turns ACLs on."),
		row("super.users", text, none, parsedBy("User:NAME;...", parseSuperUsers), static, "Principals that may do everything."),
		row("allow.everyone.if.no.acl.found", boolean, "false", free, static, "Whether a resource that has no ACL is open to all."),
		row("quota.window.num", integer, "11", atLeast(1), static, "A client may run ahead of its quota by one less than this many windows, and by one at least."),
		row("quota.window.size.seconds", integer, "1", between(1, 3600), static, "Length of such a window."),
		row("max.connections", integer, maxInt, atLeast(0), dynamic, "Most client connections. The limit on open files lowers it."),
		row("max.connections.per.ip", integer, maxInt, atLeast(0), dynamic, "Most client connections from one address."),
		row("max.connections.per.ip.overrides", text, "", parsedBy("host:count,...", parseConnectionLimits), dynamic, "max.connections.per.ip for particular IP addresses or host names. A name is looked up once."),
	}
}

// findStatic also finds a setting under a listener's prefix, which it returns as the scope: "name" or "name.mechanism".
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

func (b *Broker) protocolOf(listener string) string {
	return cmp.Or(b.ListenerSecurityProtocolMap[listener], listener)
}

// Security returns the settings of the listener with that name.
func (b *Broker) Security(listener string) Security {
	return b.security(listener, b.protocolOf(listener))
}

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
	fill(&s, value)
	if s.SASL {
		s.ClientAuth = cmp.Or(b.static[own+"ssl.client.auth"], "none")
	}
	for _, mechanism := range s.Mechanisms {
		value := func(name string) string {
			return cmp.Or(b.static[own+strings.ToLower(mechanism)+"."+name], value(name))
		}
		s.MaxReauth[mechanism] = duration(toInt(value("connections.max.reauth.ms")), time.Millisecond)
		if mechanism == Plain {
			s.PlainUsers, _ = parseJAAS(b.static[plainJAASName(listener)])
		}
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

func parseSuperUsers(value string) (principals []string, err error) {
	for item := range strings.SplitSeq(value, ";") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		if !strings.Contains(item, ":") {
			return nil, fmt.Errorf("%q is not User:NAME", item)
		}
		principals = append(principals, item)
	}
	return principals, nil
}
