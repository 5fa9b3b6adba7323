package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const (
	bitnamiDataDir = "/bitnami/kafka/data"
	// The script copies bitnamiMountedDir over bitnamiConfigDir, so settings name files by their place in the latter.
	bitnamiMountedDir = "/bitnami/kafka/config"
	bitnamiConfigDir  = "/opt/bitnami/kafka/config"
	bitnamiTLSPrefix  = "KAFKA_TLS_"
)

// bitnami does what the start script of Bitnami's image does, so that a compose file written for that image gives the same
// listeners, certificates and users. "The script" in this file means that one.
type bitnami struct {
	container
	mountedDir string // It is empty outside the image, unless KAFKA_MOUNTED_CONF_DIR is set.
	// inUse is whether the environment or the mounts were made for that image.
	inUse bool
}

func newBitnami(c container) bitnami {
	b := bitnami{container: c, mountedDir: c.env.get("KAFKA_MOUNTED_CONF_DIR")}
	if b.mountedDir == "" && c.env.inImage() {
		b.mountedDir = c.path(bitnamiMountedDir)
	}

	isOwnVariable := func(name string) bool {
		v := findImageVariable(name)
		isObeyed := v != nil && v.images == "B" && (v.treatment == renamed || v.treatment == read)
		return isObeyed || strings.HasPrefix(name, "KAFKA_CFG_") || strings.HasPrefix(name, bitnamiTLSPrefix)
	}

	b.inUse = slices.ContainsFunc(c.env.names(), isOwnVariable) || b.find(".") != ""
	return b
}

// readFileVariables replaces each variable NAME_FILE that the script knows with a variable NAME, which holds the file's
// content. This is how Docker secrets are passed to that image.
func readFileVariables(env environment) error {
	for _, variable := range env.names() {
		name, namesFile := strings.CutSuffix(variable, "_FILE")
		v := findImageVariable(name)
		isScriptVariable := v != nil && strings.Contains(v.images, "B")
		isKnownSetting := name == "KAFKA_CLUSTER_ID" || name == "KAFKA_CFG_SASL_ENABLED_MECHANISMS"
		if !namesFile || !isScriptVariable && !isKnownSetting {
			continue
		}

		path := env.get(variable)
		delete(env, variable)
		if path == "" {
			continue
		}
		value, err := readValue(path)
		if err == nil && value == "" {
			err = errors.New("the file is empty")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
		env[name] = value
	}
	return nil
}

// find returns the path of a file in the configuration directory, or "" if it has not been mounted.
func (b bitnami) find(name string) string {
	if b.mountedDir == "" {
		return ""
	}
	for _, path := range []string{filepath.Join(b.mountedDir, name), b.path(bitnamiConfigDir, name)} {
		if exists(path) {
			return path
		}
	}
	return ""
}

// locate returns the mounted file that the script would have copied to path. Klamm copies nothing, and reads it where it is.
func (b bitnami) locate(path string) string {
	name, isCopy := strings.CutPrefix(path, bitnamiConfigDir+"/")
	if !isCopy {
		return path
	}
	return cmp.Or(b.find(name), path)
}

// mountedSettings returns where a mounted server.properties would be, or "".
func (b bitnami) mountedSettings() string {
	if b.mountedDir == "" {
		return ""
	}
	return filepath.Join(b.mountedDir, "server.properties")
}

// checkInitScripts refuses scripts that the image would run before the broker, since they may set up any protection.
func (b bitnami) checkInitScripts() error {
	scripts, _ := filepath.Glob(b.path("/docker-entrypoint-initdb.d/*.sh")) // Glob fails only on a malformed pattern.
	if b.env.inImage() && len(scripts) > 0 {
		return fmt.Errorf("%q cannot be run, since Klamm's image has no shell: do its work in settings or in another container", scripts[0])
	}
	return nil
}

// settings returns a layer for each of the script's own variables that stands for settings.
func (b bitnami) settings() ([]Source, error) {
	layers := b.env.renamedSettings(renamed)
	add := func(variable, name, value string) {
		layers = append(layers, Source{Name: variable, Values: map[string]string{name: value}})
	}

	for _, variable := range b.env.names() {
		rest, isTLS := strings.CutPrefix(variable, bitnamiTLSPrefix)
		if !isTLS || findImageVariable(variable) != nil || b.env.get(variable) == "" {
			continue
		}
		listener, isClientAuth := strings.CutSuffix(rest, "_CLIENT_AUTH")
		if !isClientAuth {
			return nil, fmt.Errorf("%.200q is not a known variable, and may ask for protection: remove it", variable)
		}
		add(environmentName, listenerPrefix+listener+"."+clientAuthSetting, b.env[variable])
	}

	var voters []string
	for _, controller := range splitList(b.env.get("KAFKA_INITIAL_CONTROLLERS")) {
		// Each item is id@host:port:directory, and the directory's ID is dropped.
		voters = append(voters, controller[:max(strings.LastIndexByte(controller, ':'), 0)])
	}

	if voters != nil {
		add("KAFKA_INITIAL_CONTROLLERS", "controller.quorum.voters", strings.Join(voters, ","))
	}
	return layers, nil
}

// addDefaults fills in what the script would, and checks what it would. With a mounted server.properties it fills in nothing.
func (b bitnami) addDefaults(l *loader) error {
	for name, value := range l.static {
		if strings.HasSuffix(name, "store.location") {
			l.static[name] = b.locate(value)
		}
	}

	if !b.inUse {
		return nil
	}

	settings := l.broker()
	clients := settings.clientSecurity()
	hasTLS := slices.ContainsFunc(clients, func(s Security) bool { return s.TLS })
	hasSASL := slices.ContainsFunc(clients, func(s Security) bool { return s.SASL })
	allowsOpen := slices.Contains([]string{"", "yes", "true", "1"}, strings.ToLower(b.env.get("ALLOW_PLAINTEXT_LISTENER")))
	if !allowsOpen && !hasTLS && !hasSASL {
		return errors.New("ALLOW_PLAINTEXT_LISTENER forbids a broker with neither TLS nor SASL")
	}
	if exists(b.mountedSettings()) {
		return nil
	}
	if hasSASL && !settings.IsSet("sasl.enabled.mechanisms") {
		l.static["sasl.enabled.mechanisms"] = strings.Join(passwordMechanisms(), ",")
	}

	hasSSL := slices.ContainsFunc(append(clients, settings.PeerSecurity()), func(s Security) bool { return s.TLS && !s.SASL })
	if hasSSL && !settings.IsSet(clientAuthSetting) {
		l.static[clientAuthSetting] = "required"
		l.notef("as in Bitnami's image, clients of an SSL listener need a certificate unless KAFKA_TLS_CLIENT_AUTH says otherwise")
	}
	if !hasTLS && !settings.PeerSecurity().TLS {
		return nil
	}
	return b.addStores(l, settings)
}

// addStores takes the key store and the trust store from the mounted certs directory, unless the settings name others.
func (b bitnami) addStores(l *loader, settings *Broker) error {
	format := strings.ToLower(cmp.Or(b.env.get("KAFKA_TLS_TYPE"), "JKS"))
	if format != "jks" && format != "pem" {
		return errors.New("KAFKA_TLS_TYPE must be JKS or PEM")
	}

	truststore := b.find("certs/kafka.truststore." + format)
	if truststore != "" && !settings.IsSet("ssl.truststore.location") && !settings.IsSet("ssl.truststore.certificates") {
		l.static["ssl.truststore.location"] = truststore
	}

	keystore := b.find("certs/kafka.keystore." + format)
	if keystore == "" || settings.IsSet("ssl.keystore.location") || settings.IsSet("ssl.keystore.key") {
		return nil
	}
	if format == "jks" {
		l.static["ssl.keystore.location"] = keystore
		return nil
	}

	chain, chainErr := readValue(keystore)
	key, keyErr := readValue(cmp.Or(b.find("certs/kafka.keystore.key"), strings.TrimSuffix(keystore, "pem")+"key"))
	l.static["ssl.keystore.certificate.chain"] = chain
	l.static["ssl.keystore.key"] = key
	return errors.Join(chainErr, keyErr)
}

// addUsers gives the users in the script's variables to PLAIN and to SCRAM. The script falls back on the password "bitnami",
// which anyone knows, so here a user exists only if a password is given.
func (b bitnami) addUsers(l *loader) error {
	clients, err := b.users("KAFKA_CLIENT_USERS", "KAFKA_CLIENT_PASSWORDS")
	if b.env.get("KAFKA_BROKER_USER") != "" || b.env.get("KAFKA_BROKER_PASSWORD") != "" {
		clients, err = b.users("KAFKA_BROKER_USER", "KAFKA_BROKER_PASSWORD")
	}

	settings := l.broker()
	listeners := settings.clientSecurity()
	if !b.inUse || !slices.ContainsFunc(listeners, func(s Security) bool { return s.SASL }) {
		if len(clients) > 0 || err != nil {
			l.notef("KAFKA_CLIENT_USERS protects nothing: no client listener has SASL")
		}
		return nil
	}
	if err != nil {
		return err
	}
	if exists(b.mountedSettings()) {
		if len(clients) > 0 {
			l.notef("KAFKA_CLIENT_USERS is ignored beside a mounted server.properties, as in Bitnami's image")
		}
		return nil
	}

	b.addUsersToListeners(l, settings, clients)
	return nil
}

// addUsersToListeners gives the clients' users to each listener that offers PLAIN and has none, and to SCRAM if any listener
// offers that. The inter-broker user goes only where the script would put it.
func (b bitnami) addUsersToListeners(l *loader, settings *Broker, clients map[string]string) {
	brokers := map[string]string{}
	if password := b.env.get("KAFKA_INTER_BROKER_PASSWORD"); password != "" {
		brokers[cmp.Or(b.env.get("KAFKA_INTER_BROKER_USER"), "user")] = password
	}

	for _, listener := range l.listenersWithoutUsers() {
		users := maps.Clone(clients)
		if listener == cmp.Or(settings.InterBrokerListenerName, "INTERNAL") {
			maps.Copy(users, brokers)
		}
		if len(users) > 0 {
			l.static[plainJAASName(listener)] = formatJAAS(users)
		} else if settings.InitialUserName == "" {
			l.notef("listener %q has no users of PLAIN: Bitnami's default password is not used, so set KAFKA_CLIENT_PASSWORDS", listener)
		}
	}

	if slices.ContainsFunc(settings.clientSecurity(), func(s Security) bool { return s.offersSCRAM() }) {
		maps.Copy(l.initialUsers, clients)
		if strings.HasPrefix(l.unlisted["sasl.mechanism.inter.broker.protocol"], "SCRAM") {
			maps.Copy(l.initialUsers, brokers)
		}
	}
}

// users returns passwords by name, from two variables that list them in the same order. Commas, semicolons or white space
// separate the items. A lone password is for the script's default name, "user".
func (b bitnami) users(namesVariable, passwordsVariable string) (map[string]string, error) {
	isSeparator := func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }
	names := strings.FieldsFunc(b.env[namesVariable], isSeparator)
	passwords := strings.FieldsFunc(b.env[passwordsVariable], isSeparator)
	if len(names) == 0 && len(passwords) == 1 {
		names = []string{"user"}
	}
	if len(names) != len(passwords) {
		return nil, fmt.Errorf("%s must have one password for each name in %s", passwordsVariable, namesVariable)
	}

	users := map[string]string{}
	for i, name := range names {
		if placeholder().MatchString(passwords[i]) {
			return nil, fmt.Errorf("%[1]s has a ${...} placeholder, which only a setting may have: use %[1]s_FILE", passwordsVariable)
		}
		users[name] = passwords[i]
	}
	return users, nil
}
