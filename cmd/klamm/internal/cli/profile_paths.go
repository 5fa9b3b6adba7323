package cli

import (
	"errors"
	"maps"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/klamm-mq/klamm/internal/clientconfig"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kerberos"
)

// makePathsAbsolute rewrites the client settings that name files, or the options of a login module that do. It leaves what it cannot
// parse to the check of the settings.
func makePathsAbsolute(values map[string]string) error {
	var errs []error
	for name, value := range values {
		var err error
		switch {
		case value == "":
		case strings.HasSuffix(name, ".location"):
			values[name], err = filepath.Abs(value)
		case name == "sasl.kerberos.keytab", name == "keyTab", name == "ticketCache":
			values[name], err = filepath.Abs(kerberos.FilePath(value))
		case name == clientconfig.TokenURLSetting:
			values[name], err = absoluteFileURL(value)
		case name == "sasl.jaas.config":
			values[name], err = absoluteLoginModule(value)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func absoluteFileURL(value string) (string, error) {
	if u, err := config.ParseIssuerURL(value); err == nil && u.Scheme == "file" {
		path, err := filepath.Abs(u.Path)
		return (&url.URL{Scheme: "file", Path: path}).String(), err
	}
	return value, nil
}

func absoluteLoginModule(entry string) (string, error) {
	class, given, _ := config.ParseLoginModule(entry) // A malformed entry has no options, and so stays as it is.
	options := maps.Clone(given)
	if err := makePathsAbsolute(options); err != nil || maps.Equal(options, given) {
		return entry, err
	}
	return config.FormatLoginModule(class, options), nil
}
