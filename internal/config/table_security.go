package config

import "github.com/klamm-mq/klamm/internal/format"

// listenerRows are the settings that a listener can have for itself.
func listenerRows() []*setting {
	const sniffed = " The format is read from the content."
	return []*setting{
		row("ssl.keystore.location", text, none, unbounded, static).
			withHelp("PEM, PKCS12 or JKS file with the broker's key and certificates. It is read again when it changes."),
		row("ssl.keystore.key.location", text, none, unbounded, static).
			withHelp("PEM file with the key, if ssl.keystore.location has only PEM certificates. It is read again when it changes."),
		row("ssl.keystore.password", password, none, unbounded, static).
			withHelp("Password of a PKCS12 or JKS key store."),
		row("ssl.keystore.key", password, none, unbounded, static).
			withHelp("The broker's key as PEM text, in place of a file."),
		row("ssl.keystore.certificate.chain", password, none, unbounded, static).
			withHelp("The broker's certificates as PEM text, in place of a file."),
		row("ssl.keystore.type", text, none, unbounded, noEffect).
			withHelp("Format of the key store." + sniffed),
		row("ssl.key.password", password, none, unbounded, static).
			withHelp("Password of an encrypted PEM key, or of the key in a JKS store."),
		row("ssl.truststore.location", text, none, unbounded, static).
			withHelp("PEM, PKCS12 or JKS file with the authorities that sign clients' and brokers' certificates. " +
				"It is read again when it changes."),
		row("ssl.truststore.password", password, none, unbounded, static).
			withHelp("Password of a PKCS12 or JKS trust store."),
		row("ssl.truststore.certificates", password, none, unbounded, static).
			withHelp("The trusted authorities as PEM text, in place of a file."),
		row("ssl.truststore.type", text, none, unbounded, noEffect).
			withHelp("Format of the trust store." + sniffed),
		row("ssl.client.auth", text, "none", oneOf("required", "requested", "none"), static).
			withHelp("Whether clients show a certificate. A SASL_SSL listener heeds it only under its own prefix."),
		row("ssl.enabled.protocols", list, "TLSv1.2,TLSv1.3", notEmpty(oneOf("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")), static).
			withHelp("TLS versions on offer. Those before 1.2 never are."),
		row("ssl.cipher.suites", list, "", unbounded, static).
			withHelp("Cipher suites on offer for TLS 1.2. Naming any suite of TLS 1.3 offers all three. Empty: Go's defaults."),
		row("ssl.principal.mapping.rules", text, "DEFAULT", unbounded, static).
			withHelp("Rules that turn a certificate's subject into a user name."),
		row("ssl.endpoint.identification.algorithm", text, "https", oneOf("https", ""), static).
			withHelp("Whether a broker checks the host name in another broker's certificate; empty is no."),

		row("sasl.enabled.mechanisms", list, ScramSHA256+","+ScramSHA512, mechanisms(), static).
			withHelp("SASL mechanisms on offer."),
		row("sasl.jaas.config", password, none, parsedBy("a JAAS entry", parseJAAS), static).
			withHelp("With the prefix `listener.name.NAME.plain.`: the users of PLAIN, " +
				"as `user_NAME=\"PASSWORD\"` options of PlainLoginModule. With `gssapi.` for `plain.`: `keyTab` and `principal`. " +
				"With `oauthbearer.`: the `ssl.truststore.*` for the issuer's certificate."),
		row("sasl.server.max.receive.size", integer, "16384", atLeast(512), static).
			withHelp("Largest request before login. On a listener with OAUTHBEARER or GSSAPI the default is 65536."),
		row("connections.max.reauth.ms", long, "0", atLeast(0), static).
			withHelp("Time after which a SASL client must log in again; 0 is never."),
		row("connection.failed.authentication.delay.ms", integer, "100", atLeast(0), static).
			withHelp("Pause before a failed login is answered."),
	}
}

// mechanisms accepts any name, because one that Klamm lacks is harmless on a listener without SASL. The listeners that do have
// SASL are checked by checkMechanisms.
func mechanisms() bounds {
	b := oneOf(supportedMechanisms()...)
	b.open = true
	return b
}

// accessRows govern who may connect and what they may do, for the whole broker.
func accessRows() []*setting {
	return []*setting{
		row("security.inter.broker.protocol", text, "PLAINTEXT", oneOf("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"), static).
			withHelp("Protection of the peer port. cluster.secret takes the place of SASL."),
		row("initial.user.name", text, none, unbounded, static).
			withHelp("A SCRAM user that is created if the cluster has never had one."),
		row("initial.user.password", password, none, unbounded, static).
			withHelp("That user's password."),
		row("authorizer.class.name", text, none,
			oneOf("org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer", NoAuthorizer),
			static).
			withHelp("Turns ACLs on, unless it is none. A cluster that was adopted with ACLs does not start without it."),
		row("super.users", text, none, parsedBy("User:NAME;...", parseSuperUsers), static).
			withHelp("Principals that may do everything."),
		row("allow.everyone.if.no.acl.found", boolean, "false", unbounded, static).
			withHelp("Whether a resource that has no ACL is open to all."),
		row("quota.window.num", integer, "11", atLeast(1), static).
			withHelp("A client may run ahead of its quota by one less than this many windows, and by one at least."),
		row("quota.window.size.seconds", integer, "1", between(1, 3600), static).
			withHelp("Length of such a window."),
		row("controller.quota.window.num", integer, "11", atLeast(1), static).
			withHelp("A client may run ahead of its controller_mutation_rate by this many windows."),
		row("controller.quota.window.size.seconds", integer, "1", between(1, 3600), static).
			withHelp("Length of such a window."),
		row("max.connection.creation.rate", integer, maxInt, atLeast(0), dynamic).withFormatItem(format.RateQuotas).
			withHelp("Most new client connections a second. Further ones wait to be accepted."),
		row("max.connections", integer, maxInt, atLeast(0), dynamic).
			withHelp("Most client connections. The limit on open files lowers it."),
		row("max.connections.per.ip", integer, maxInt, atLeast(0), dynamic).
			withHelp("Most client connections from one address."),
		row("max.connections.per.ip.overrides", text, "", parsedBy("host:count,...", parseConnectionLimits), dynamic).
			withHelp("max.connections.per.ip for particular IP addresses or host names. A name is looked up once."),
	}
}
