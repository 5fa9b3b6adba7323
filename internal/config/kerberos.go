package config

import "fmt"

// Kerberos is how one listener accepts the tickets of GSSAPI.
type Kerberos struct {
	ServiceName string   `config:"sasl.kerberos.service.name"`
	Rules       []string `config:"sasl.kerberos.principal.to.local.rules"`
	// KeyTab and Principal are options of the listener's Krb5LoginModule.
	KeyTab, Principal string
}

// kerberosRows are the settings of GSSAPI, which a listener can have for itself.
func kerberosRows() []*setting {
	return []*setting{
		row("sasl.kerberos.service.name", text, none, unbounded, static).
			withHelp("The first part of the broker's Kerberos principal, which clients name too. The start fails if the two differ."),
		row("sasl.kerberos.principal.to.local.rules", list, "DEFAULT", notEmpty(unbounded), static).
			withHelp("Rules that turn a Kerberos principal into a user name."),
	}
}

func newKerberos(value func(name string) string, moduleOptions map[string]string) Kerberos {
	k := Kerberos{KeyTab: moduleOptions["keyTab"], Principal: moduleOptions["principal"]}
	fillFields(&k, value)
	if k.ServiceName == "" {
		k.ServiceName = moduleOptions["serviceName"]
	}
	return k
}

func (s *Security) checkKerberos() error {
	if s.offers(GSSAPI) && (s.Kerberos.KeyTab == "" || s.Kerberos.Principal == "") {
		return fmt.Errorf("GSSAPI needs the options keyTab and principal of Krb5LoginModule, in %s or in a JAAS file",
			jaasName(s.Listener, GSSAPI))
	}
	return nil
}
