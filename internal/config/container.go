package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// imageDataDir is the volume of Klamm's image, and of Apache's and Confluent's.
	imageDataDir = "/var/lib/kafka/data"
	secretsDir   = "/etc/kafka/secrets"
	// identityFile marks a directory as Klamm's. Package storage writes it.
	identityFile = "klamm.meta"
)

// container does what the start scripts of Apache's and Confluent's images do, so that their volumes and ports go on working.
type container struct {
	env  environment
	root string // It goes before every fixed path, and is empty except in tests.
}

// path returns where one of the image's fixed paths is.
func (c container) path(elements ...string) string {
	return filepath.Join(append([]string{cmp.Or(c.root, "/")}, elements...)...)
}

// mountedSettings lists the places of a settings file in Apache's image, strongest first.
func (c container) mountedSettings() []string {
	if !c.env.inImage() {
		return nil
	}
	return []string{
		c.path("/mnt/shared/config/server.properties"), c.path("/opt/kafka/config/server.properties"),
		c.path("/etc/kafka/docker/server.properties"), c.path(bitnamiConfigDir, "server.properties"),
	}
}

// defaultListeners returns the image's default for listeners, which is every interface on each of the advertised ports.
func (c container) defaultListeners() Source {
	if !c.env.inImage() {
		return Source{}
	}

	var listeners []string
	// A bad value is reported when the variable itself is merged.
	advertised, _ := parseListeners(strings.TrimSuffix(c.env.get("KAFKA_ADVERTISED_LISTENERS"), ","))
	for _, l := range advertised {
		l.Host = ""
		listeners = append(listeners, l.Name+"://"+l.Addr())
	}

	value := cmp.Or(strings.Join(listeners, ","), "PLAINTEXT://:9092")
	return Source{Name: "the image's defaults", Values: map[string]string{"listeners": value}}
}

// storeSettings turns the variables that name files in /etc/kafka/secrets into two layers. Those that the images' scripts
// would read replace KAFKA_SSL_KEYSTORE_LOCATION and the like, and their files must exist. The others are fallbacks, which
// count only if their file exists and nothing else is set.
func (c container) storeSettings(l *loader) (replacing, fallbacks Source, err error) {
	replacing = Source{Name: environmentName, Values: map[string]string{}}
	fallbacks = Source{Name: environmentName, Values: map[string]string{}}
	scriptsRead := strings.Contains(c.env["KAFKA_ADVERTISED_LISTENERS"], "SSL://")
	asksForCertificates := strings.HasPrefix(c.env.get("KAFKA_SSL_CLIENT_AUTH"), "requ")

	var errs []error
	for _, variable := range []struct {
		name, setting string
		needed        bool
	}{
		{"KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location", scriptsRead},
		{"KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password", scriptsRead},
		{"KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password", scriptsRead},
		{"KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location", scriptsRead && asksForCertificates},
		{"KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password", scriptsRead && asksForCertificates},
	} {
		if c.env.get(variable.name) == "" {
			continue
		}
		path := c.path(secretsDir, c.env.get(variable.name))
		value := path
		_, err := os.Stat(path)
		if strings.HasSuffix(variable.name, "_CREDENTIALS") {
			value, err = readValue(path)
		}

		// The cause is given without the path, since people put the password itself in these variables.
		switch {
		case err == nil && variable.needed:
			replacing.Values[variable.setting] = value
		case err == nil:
			fallbacks.Values[variable.setting] = value
		case variable.needed:
			errs = append(errs, fmt.Errorf("%s must name a file in %s: %w", variable.name, secretsDir, cmp.Or(errors.Unwrap(err), err)))
		default:
			l.notef("%s is ignored: it names no readable file in %s", variable.name, secretsDir)
		}
	}
	return replacing, fallbacks, errors.Join(errs...)
}

// chooseDataDir sets log.dirs in the image, unless it is given. The choice rests on the disk alone, so that no change to the
// environment moves it: the directory that holds Klamm's data, or else the one that a volume was mounted for.
func (c container) chooseDataDir(l *loader) error {
	if !c.env.inImage() {
		return nil
	}

	// The image always has a volume at imageDataDir, so any other one was mounted on purpose.
	candidates := []string{bitnamiDataDir, "/tmp/kraft-combined-logs", "/tmp/kafka-logs", imageDataDir}
	used := slices.DeleteFunc(slices.Clone(candidates), func(dir string) bool {
		_, err := os.Stat(c.path(dir, identityFile))
		return err != nil
	})

	settings := l.broker()
	if settings.IsSet("log.dirs") {
		if len(used) > 0 && !exists(filepath.Join(settings.LogDir, identityFile)) {
			l.notef("log.dirs names a new directory, so the data in %s is not served", used[0])
		}
		return nil
	}
	if len(used) > 1 {
		return fmt.Errorf("both %s and %s hold Klamm's data: choose one with log.dirs", used[0], used[1])
	}

	// Neither the root nor /tmp as a whole is a volume that was meant for the data.
	mounts := c.mountPoints()
	mounted := slices.DeleteFunc(candidates, func(dir string) bool {
		return !slices.ContainsFunc(mounts, func(mount string) bool { return mount != "/" && mount != "/tmp" && isWithin(dir, mount) })
	})

	dir := slices.Concat(used, mounted, []string{imageDataDir})[0]
	if len(mounted) > 0 && mounted[0] != dir && mounted[0] != imageDataDir {
		l.notef("the data stays in %s, not in the volume for %s: stop the broker and move it there", dir, mounted[0])
	}

	l.static["log.dirs"] = c.path(dir)
	return nil
}

// mountPoints returns the fifth field of each line of mountinfo (proc(5)).
func (c container) mountPoints() (mounts []string) {
	// If the table cannot be read there are no mounts, and the image's own volume is chosen.
	table, _ := os.ReadFile(c.path("/proc/self/mountinfo"))
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 {
			mounts = append(mounts, fields[4])
		}
	}
	return mounts
}
