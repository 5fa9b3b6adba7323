package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/clientconfig"
	"github.com/klamm-mq/klamm/internal/config"
)

// The flags, a profile or other properties file, and the environment all end up as the settings of a Kafka client. A flag wins over
// the file, and the file over the environment.

const (
	brokersSetting   = "bootstrap.servers"
	protocolSetting  = "security.protocol"
	mechanismSetting = "sasl.mechanism"
	userSetting      = "sasl.username"
	passwordSetting  = "sasl.password"
	jaasSetting      = "sasl.jaas.config"
)

// readConnectionFile returns the settings of the file that applies to this command and its path, or nothing if none does.
func (a *app) readConnectionFile() (values map[string]string, path string, err error) {
	c := &a.connection
	name := cmp.Or(c.profile, a.Getenv("KLAMM_PROFILE"))
	switch {
	case c.commandConfig != "" && c.profile != "":
		return nil, "", errors.New("give --profile or --command-config, and not both")
	case c.commandConfig != "":
		values, err = clientconfig.Read(c.commandConfig, clientconfig.Env{Getenv: a.Getenv})
		return values, c.commandConfig, err
	case name == "" && c.brokers == "" && a.Getenv("KLAMM_BROKERS") == "":
		// The default profile is left out when another cluster is named, so that its secrets are not sent there.
		name, err = a.profiles().defaultName()
	}
	if name == "" || err != nil {
		return nil, "", err
	}
	return a.profiles().read(name)
}

// withEnvironment fills in the flags for TLS and the login that were left out from their environment variables. If the flags ask for
// one kind of login, the variables of another are passed over, or the command would run as somebody else.
func (c connectionFlags) withEnvironment(getenv func(string) string) connectionFlags {
	c.ca = cmp.Or(c.ca, getenv("KLAMM_TLS_CA"))
	c.cert = cmp.Or(c.cert, getenv("KLAMM_TLS_CERT"))
	c.key = cmp.Or(c.key, getenv("KLAMM_TLS_KEY"))

	mechanism := cmp.Or(c.mechanism, getenv("KLAMM_SASL"))
	switch {
	case c.mechanism != "":
	case c.hasPasswordFlag() && isPasswordless(mechanism):
		mechanism = ""
	case c.hasOAuthFlag() && !c.hasPasswordFlag():
		mechanism = config.OAuthBearer
	}
	c.mechanism = mechanism
	if !isPasswordless(mechanism) {
		c.user = cmp.Or(c.user, getenv("KLAMM_USER"))
		c.password = cmp.Or(c.password, withoutLineEnd(getenv("KLAMM_PASSWORD")))
	}
	c.tokenURL = cmp.Or(c.tokenURL, getenv("KLAMM_TOKEN_URL"))
	c.clientID = cmp.Or(c.clientID, getenv("KLAMM_OAUTH_CLIENT_ID"))
	c.scope = cmp.Or(c.scope, getenv("KLAMM_OAUTH_SCOPE"))
	if c.user == "" && getenv("KLAMM_TOKEN") != "" {
		c.mechanism = cmp.Or(c.mechanism, config.OAuthBearer)
	}

	// Any value but a clear no turns TLS on, so that a misspelt yes cannot send a password in the clear.
	c.tls = c.tls || !slices.Contains([]string{"", "0", "false", "no", "off"}, normalize(getenv("KLAMM_TLS")))
	return c
}

// withoutLineEnd drops what a secret brings along from the file that it was made of, as a broker does for initial.user.password.
func withoutLineEnd(secret string) string { return strings.TrimRight(secret, "\r\n") }

// settings merges the flags with a file's settings, which may be nil, and with the environment. If the file has a security.protocol,
// the environment adds no more than the brokers and a secret that the file lacks.
func (c connectionFlags) settings(file map[string]string, getenv func(string) string) (map[string]string, error) {
	hasTLS, hasSASL, err := clientconfig.Protocol(file)
	if err != nil {
		return nil, err
	}
	if file[protocolSetting] == "" {
		c = c.withEnvironment(getenv)
	}
	if c.mechanism != "" && !slices.Contains(mechanismNames(), normalize(c.mechanism)) {
		return nil, fmt.Errorf("--sasl %q: want one of %s", c.mechanism, strings.Join(mechanismNames(), ", "))
	}

	values := map[string]string{}
	maps.Copy(values, file)
	values[brokersSetting] = cmp.Or(c.brokers, file[brokersSetting], getenv("KLAMM_BROKERS"), defaultBrokers)
	hasTLS = c.applyTLS(values) || hasTLS
	hasSASL = c.applyLogin(values) || hasSASL

	values[protocolSetting] = "PLAINTEXT"
	if hasTLS {
		values[protocolSetting] = "SSL"
	}
	if hasSASL {
		values[protocolSetting] = "SASL_" + values[protocolSetting]
		addSecrets(values, getenv)
	}
	return values, nil
}

// applyTLS puts the flags in place of the stores in values, and reports whether they ask for TLS.
func (c connectionFlags) applyTLS(values map[string]string) bool {
	if c.ca != "" {
		dropSettings(values, "ssl.truststore.")
		values["ssl.ca.location"] = c.ca
	}
	if c.cert != "" || c.key != "" {
		dropSettings(values, "ssl.keystore.")
		// One file may hold both.
		values["ssl.certificate.location"], values["ssl.key.location"] = cmp.Or(c.cert, c.key), cmp.Or(c.key, c.cert)
	}
	return c.tls || c.ca != "" || c.cert != "" || c.key != ""
}

// applyLogin puts the flags in place of the login in values, and reports whether they ask for one. A secret in values is dropped if
// the flags name another user or issuer than it was written for.
func (c connectionFlags) applyLogin(values map[string]string) bool {
	mechanism := clientconfig.Mechanism(values)
	hasPasswordFlag, hasOAuthFlag := c.hasPasswordFlag(), c.hasOAuthFlag()
	switch {
	case c.mechanism != "":
		mechanism = strings.ToUpper(normalize(c.mechanism))
	case hasPasswordFlag && !takesPassword(mechanism):
		mechanism = config.ScramSHA256
	case hasOAuthFlag && !hasPasswordFlag:
		mechanism = config.OAuthBearer
	}

	if c.user != "" && c.user != settingOrOption(values, userSetting, "username") {
		dropSettings(values, passwordSetting, jaasSetting)
	}
	if c.clientID != "" || c.tokenURL != "" {
		dropSettings(values, "sasl.oauthbearer.client.secret", clientconfig.ClientSecretSetting, jaasSetting)
		delete(values, clientconfig.TokenSetting)
	}
	for name, value := range map[string]string{
		mechanismSetting: mechanism, userSetting: c.user, passwordSetting: c.password,
		clientconfig.TokenURLSetting: c.tokenURL, clientconfig.ClientIDSetting: c.clientID, clientconfig.ScopeSetting: c.scope,
	} {
		if value != "" {
			values[name] = value
		}
	}
	return c.mechanism != "" || hasPasswordFlag || hasOAuthFlag
}

func (c connectionFlags) hasPasswordFlag() bool { return c.user != "" || c.password != "" }

func (c connectionFlags) hasOAuthFlag() bool {
	return c.tokenURL != "" || c.clientID != "" || c.scope != ""
}

// isPasswordless takes a mechanism as the user has typed it.
func isPasswordless(mechanism string) bool {
	return slices.Contains([]string{config.OAuthBearer, config.GSSAPI}, strings.ToUpper(normalize(mechanism)))
}

func takesPassword(mechanism string) bool {
	return mechanism == config.Plain || mechanism == config.ScramSHA256 || mechanism == config.ScramSHA512
}

func dropSettings(values map[string]string, prefixes ...string) {
	maps.DeleteFunc(values, func(name, _ string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}

// settingOrOption returns a setting, or else the option of sasl.jaas.config that means the same. An entry that cannot be parsed is
// reported when the client is made.
func settingOrOption(values map[string]string, setting, option string) string {
	_, options, _ := config.ParseLoginModule(values[jaasSetting])
	return cmp.Or(values[setting], options[option])
}

// missingSecret returns the setting for the secret that the login lacks and the variable that can supply it, or nothing.
func missingSecret(values map[string]string) (setting, variable string) {
	mechanism, tokenURL := clientconfig.Mechanism(values), values[clientconfig.TokenURLSetting]
	clientSecret := settingOrOption(values, clientconfig.ClientSecretSetting, "clientSecret") + values["sasl.oauthbearer.client.secret"]
	switch {
	case !strings.HasPrefix(values[protocolSetting], "SASL"):
	case takesPassword(mechanism) && settingOrOption(values, passwordSetting, "password") == "":
		return passwordSetting, "KLAMM_PASSWORD"
	case mechanism != config.OAuthBearer, values[clientconfig.TokenSetting] != "":
	case tokenURL == "":
		return clientconfig.TokenSetting, "KLAMM_TOKEN"
	case !strings.HasPrefix(tokenURL, "file:") && clientSecret == "":
		return clientconfig.ClientSecretSetting, "KLAMM_OAUTH_CLIENT_SECRET"
	}
	return "", ""
}

func addSecrets(values map[string]string, getenv func(string) string) {
	if setting, variable := missingSecret(values); setting != "" && getenv(variable) != "" {
		values[setting] = withoutLineEnd(getenv(variable))
	}
}

// checkSecrets names, in the terms of the flags, what the login lacks. A JAAS entry is left to clientconfig, which can say more.
func checkSecrets(values map[string]string) error {
	setting, _ := missingSecret(values)
	lacksUser := values[passwordSetting] != "" && values[userSetting] == "" && takesPassword(clientconfig.Mechanism(values))
	switch {
	case values[jaasSetting] != "":
	case setting == passwordSetting, lacksUser:
		return errors.New("logging in takes both --user and a password, in $KLAMM_PASSWORD or --password")
	case setting == clientconfig.TokenSetting:
		return errors.New("oauthbearer takes a token in $KLAMM_TOKEN, or --token-url")
	case setting == clientconfig.ClientSecretSetting:
		return errors.New("--token-url takes both --oauth-client-id and a secret, in $KLAMM_OAUTH_CLIENT_SECRET")
	}
	return nil
}
