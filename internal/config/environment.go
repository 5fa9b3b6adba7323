package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const environmentName = "environment"

var (
	// notSetting matches the variables for the JVM and its logs that no script names, those that Kubernetes adds for a service
	// whose name starts with kafka or klamm, and those of Klamm's image and of its client commands.
	notSetting = lazyRegexp(`^KAFKA_(JMX|LOG4J|TOOLS_LOG4J)_|_OPTS$` +
		`|_(SERVICE_HOST|SERVICE_PORT(_.*)?|PORT_\d+_(TCP|UDP|SCTP)(_.*)?)$` +
		`|^KLAMM_(IN_IMAGE|VERSION|HOME|BROKERS|TLS|TLS_CA|TLS_CERT|TLS_KEY|USER|PASSWORD|SASL)$` +
		`|^KLAMM_(REGISTRY|PROFILE|CONFIG_DIR|TOKEN|TOKEN_URL|OAUTH_CLIENT_ID|OAUTH_CLIENT_SECRET|OAUTH_SCOPE)$`)
	// serviceLink matches the value that Kubernetes gives KAFKA_PORT if there is a service named kafka.
	serviceLink = lazyRegexp(`^(tcp|udp|sctp)://`)
	// separators turns a variable's name into a setting's, by the rule of Kafka's images.
	separators = strings.NewReplacer("___", "-", "__", "_", "_", ".")
	// javaOption matches one option of a JVM, of which any part may be in quotes.
	javaOption = lazyRegexp(`(?:"[^"]*"|'[^']*'|[^\s"'])+`)
	unquote    = strings.NewReplacer(`"`, "", "'", "")
)

// An environment holds variables by name.
type environment map[string]string

func newEnvironment(environ []string) environment {
	env := environment{}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// InImage reports whether the environment is that of Klamm's container image, whose Dockerfile sets the variable.
func InImage(environ []string) bool { return newEnvironment(environ).inImage() }

func (e environment) inImage() bool { return e["KLAMM_IN_IMAGE"] == "true" }

// get returns a variable's value without the white space, such as a carriage return, that an env file may have added.
func (e environment) get(name string) string { return strings.TrimSpace(e[name]) }

func (e environment) names() []string { return slices.Sorted(maps.Keys(e)) }

// settings returns the layer made of the variables that are this prefix followed by a setting's name, such as
// KAFKA_NUM_PARTITIONS.
func (e environment) settings(prefix string) (Source, error) {
	values := map[string]string{}
	var errs []error
	for _, variable := range e.names() {
		name, hasPrefix := strings.CutPrefix(variable, prefix)
		belongsToBitnami := prefix == "KAFKA_" && strings.HasPrefix(name, "CFG_")
		if !hasPrefix || belongsToBitnami || !e.isSetting(variable) {
			continue
		}

		value := e[variable]
		if prefix != "KLAMM_" {
			// The images write the value into a properties file, so its backslashes are escapes.
			var err error
			value, err = unescapeProperty(value)
			if err != nil {
				errs = append(errs, fmt.Errorf("%.200q: %w", variable, err))
			}
		}
		values[strings.ToLower(separators.Replace(name))] = value
	}
	return Source{Name: environmentName, Values: values}, errors.Join(errs...)
}

// isSetting tells a setting from the other variables that share its prefix.
func (e environment) isSetting(variable string) bool {
	isServiceLink := strings.HasSuffix(variable, "PORT") && serviceLink().MatchString(e[variable])
	isForScript := findImageVariable(variable) != nil || strings.HasPrefix(variable, bitnamiTLSPrefix)
	return !isForScript && !notSetting().MatchString(variable) && !isServiceLink
}

// renamedSettings returns a layer for each image variable that is set and has this treatment, which must be renamed or
// fallback.
func (e environment) renamedSettings(t treatment) (layers []Source) {
	for _, variable := range imageVariables {
		if variable.treatment != t || e.get(variable.name) == "" {
			continue
		}
		layer := Source{Name: variable.name, Values: map[string]string{}}
		for _, name := range variable.settings {
			layer.Values[name] = e[variable.name]
		}
		layers = append(layers, layer)
	}
	return layers
}

// javaProperties returns the system properties that Kafka's JVM would have been given.
func (e environment) javaProperties() map[string]string {
	properties := map[string]string{}
	for _, variable := range javaOptionVariables() {
		for _, option := range javaOption().FindAllString(e[variable], -1) {
			property, isProperty := strings.CutPrefix(unquote.Replace(option), "-D")
			name, value, _ := strings.Cut(property, "=")
			if isProperty {
				properties[name] = value
			}
		}
	}
	return properties
}

// checkVariables refuses the variables that cannot be obeyed, and names in one note those that have no effect.
func (l *loader) checkVariables() error {
	var errs []error
	var unused []string
	for _, variable := range imageVariables {
		value := l.env.get(variable.name)
		holdsUnusedOptions := slices.Contains(javaOptionVariables(), variable.name) && !strings.Contains(value, jaasFileProperty)
		switch {
		case value == "":
		case variable.treatment == refused:
			errs = append(errs, fmt.Errorf("%s %s", variable.name, variable.help))
		case variable.treatment == ignored:
			unused = append(unused, variable.name)
		case l.env.inImage() && (variable.treatment == forJVM || holdsUnusedOptions):
			unused = append(unused, variable.name)
		}
	}

	if unused != nil {
		l.notef("%s: no effect in Klamm: %s", environmentName, strings.Join(unused, ", "))
	}
	return errors.Join(errs...)
}
