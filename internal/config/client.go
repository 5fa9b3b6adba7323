package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/textfile"
)

// ParseClientProperties returns the settings in a Kafka client's properties file, with their names in lower case. The placeholders
// of the file's config.providers are expanded, where getenv supplies the variables.
func ParseClientProperties(content []byte, getenv func(string) string) (map[string]string, error) {
	content, err := textfile.Decode(content)
	if err != nil {
		return nil, err
	}
	written, err := parseProperties(content)
	if err != nil {
		return nil, err
	}

	env := environment{}
	for _, value := range written {
		for _, parts := range placeholder().FindAllStringSubmatch(value, -1) {
			if variable := getenv(parts[3]); variable != "" {
				env[parts[3]] = variable
			}
		}
	}
	providers, err := newProviders([]Source{{Values: written}}, env)
	if err != nil {
		return nil, err
	}

	values := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(written)) {
		name, value := strings.ToLower(strings.TrimFunc(key, isInvisible)), strings.TrimSpace(written[key])
		// In a file without providers, ${a:b} is just text, which a password may well be.
		if len(providers) > 0 {
			value, err = providers.expand(value)
		}
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", name, err)
		}
		values[name] = value
	}
	return values, nil
}

// ClientTLS returns the ssl.* settings among a client's values, with Kafka's defaults for the rest.
func ClientTLS(values map[string]string) *Security {
	s := &Security{TLS: true}
	fillFields(s, func(name string) string {
		if value, ok := values[name]; ok && strings.HasPrefix(name, "ssl.") {
			return value
		}
		return listenerTable.find(name).defaultValue
	})
	return s
}
