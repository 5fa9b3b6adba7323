package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/textfile"
)

const (
	providersSetting = "config.providers"
	providerPackage  = "org.apache.kafka.common.config.provider."
)

// placeholder matches ${provider:key} and ${provider:path:key}, as Kafka's ConfigTransformer does (KIP-421). Its groups are
// the provider, the path and the key.
var placeholder = lazyRegexp(`\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}`)

// A provider returns the text that a placeholder stands for.
type provider func(path, key string) (string, error)

// providers holds those that config.providers names. Only the settings given at the start pass through them: a client that
// could have a live change expanded could read the broker's files and environment.
type providers map[string]provider

// newProviders sets up the providers that config.providers names. It reads their settings straight from the layers,
// strongest first, because merging the layers already needs the providers.
func newProviders(layers []Source, env environment) (providers, error) {
	setting := func(name string) string {
		for _, layer := range layers {
			if value, ok := layer.Values[name]; ok {
				return strings.TrimSpace(value)
			}
		}
		return ""
	}

	byName := map[string]string{
		"env": providerPackage + "EnvVarConfigProvider", "file": providerPackage + "FileConfigProvider",
		"directory": providerPackage + "DirectoryConfigProvider",
	}

	all := providers{}
	for _, name := range splitList(strings.TrimSuffix(setting(providersSetting), ",")) {
		prefix := providersSetting + "." + name + "."
		allowedPaths := splitList(setting(prefix + "param.allowed.paths"))
		switch cmp.Or(setting(prefix+"class"), byName[name]) {
		case byName["env"]:
			allowed, err := regexp.Compile("^(?:" + cmp.Or(setting(prefix+"param.allowlist.pattern"), ".*") + ")$")
			if err != nil {
				return nil, fmt.Errorf("%q is not a regular expression", prefix+"param.allowlist.pattern")
			}
			all[name] = variableProvider(env, allowed)
		case byName["file"]:
			all[name] = fileProvider(allowedPaths)
		case byName["directory"]:
			all[name] = directoryProvider(allowedPaths)
		default:
			return nil, fmt.Errorf("%s: %.200q is not supported; its class must be Kafka's EnvVarConfigProvider, FileConfigProvider "+
				"or DirectoryConfigProvider", providersSetting, name)
		}
	}
	return all, nil
}

// expand replaces every placeholder, and fails if it cannot. Kafka would leave the placeholder's text in place, where it
// would become a password that anyone can guess.
func (p providers) expand(value string) (string, error) {
	var errs []error
	expanded := placeholder().ReplaceAllStringFunc(value, func(text string) string {
		parts := placeholder().FindStringSubmatch(text)
		provide := p[parts[1]]
		if provide == nil {
			// The text may be part of a password, so it is not quoted.
			errs = append(errs, errors.New("it has a ${...} placeholder whose provider is not in "+providersSetting))
			return ""
		}
		provided, err := provide(parts[2], parts[3])
		// An empty part would silently shorten the value. The caller judges a value that is empty as a whole.
		if err == nil && provided == "" && text != value {
			err = errors.New("it is empty")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("the placeholder %.200q cannot be expanded: %w", text, err))
		}
		return provided
	})
	return expanded, errors.Join(errs...)
}

// variableProvider is Kafka's EnvVarConfigProvider, for ${env:NAME}.
func variableProvider(env environment, allowed *regexp.Regexp) provider {
	return func(path, key string) (string, error) {
		value, ok := env[key]
		switch {
		case path != "":
			return "", errors.New("it must name a variable and nothing else")
		case !allowed.MatchString(key):
			return "", errors.New("the variable does not match allowlist.pattern")
		case !ok:
			return "", errors.New("the variable is not set")
		}
		return strings.TrimRight(value, "\r\n"), nil
	}
}

// fileProvider is Kafka's FileConfigProvider, for a key in a properties file.
func fileProvider(allowedPaths []string) provider {
	return func(path, key string) (string, error) {
		if err := checkAllowed(path, allowedPaths); err != nil {
			return "", err
		}
		file, err := FromFile(path)
		if err != nil {
			return "", err
		}
		value, ok := file.Values[key]
		if !ok {
			return "", errors.New("the file has no such key")
		}
		return strings.TrimSpace(value), nil
	}
}

// directoryProvider is Kafka's DirectoryConfigProvider, for the whole content of a file, such as a Kubernetes secret.
func directoryProvider(allowedPaths []string) provider {
	return func(dir, name string) (string, error) {
		if err := checkAllowed(dir, allowedPaths); err != nil {
			return "", err
		}
		if name != filepath.Base(name) {
			return "", errors.New("it must end with the name of a file in that directory")
		}
		return readValue(filepath.Join(dir, name))
	}
}

// checkAllowed enforces a provider's allowed.paths. If that is not set, every path is allowed.
func checkAllowed(path string, allowedPaths []string) error {
	if path == "" {
		return errors.New("it must have a path, a colon and a key")
	}
	if allowedPaths != nil && !slices.ContainsFunc(allowedPaths, func(dir string) bool { return isWithin(path, dir) }) {
		return errors.New("the path is outside allowed.paths")
	}
	return nil
}

// isWithin reports whether path is dir or lies below it.
func isWithin(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// readValue returns the content of a file that holds one value, without the white space that editors put around it.
func readValue(path string) (string, error) {
	content, err := textfile.Read(path)
	return strings.TrimSpace(string(content)), err
}
