package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// These are the JVM's system properties that bear on security, and so are looked for in KAFKA_OPTS and the like.
const (
	jaasFileProperty   = "java.security.auth.login.config"
	revocationProperty = "com.sun.net.ssl.checkRevocation"
)

// Start is all that a broker is given when it starts.
type Start struct {
	Flags   map[string]string
	Environ []string // as from os.Environ
	File    string   // the path of a server.properties, or ""

	// root is put before the paths that are fixed in the images. Only tests set it.
	root string
}

// Load reads the files that the start refers to, and checks and merges everything. The notes name what has no effect. The
// context bounds the look-up of host names.
func (s Start) Load(ctx context.Context) (*Broker, []string, error) {
	l := newLoader(newEnvironment(s.Environ))
	if err := readFileVariables(l.env); err != nil {
		return nil, nil, err
	}
	image := container{env: l.env, root: s.root}
	bitnami := newBitnami(image)
	if err := errors.Join(l.checkVariables(), bitnami.checkInitScripts()); err != nil {
		return nil, nil, err
	}

	layers, err := s.layers(l, image, bitnami)
	if err != nil {
		return nil, nil, err
	}
	if err := l.merge(layers); err != nil {
		return nil, nil, err
	}

	// These steps fill in what the merged settings leave open. A JAAS file's users win over those in Bitnami's variables.
	if err := errors.Join(image.chooseDataDir(l), bitnami.addDefaults(l), checkRevocation(l)); err != nil {
		return nil, nil, err
	}
	if err := addJAASFile(l, bitnami); err != nil {
		return nil, nil, err
	}
	if err := bitnami.addUsers(l); err != nil {
		return nil, nil, err
	}

	b, notes, err := l.finish()
	if err != nil {
		return nil, nil, err
	}
	b, err = b.WithHostsResolved(ctx)
	return b, notes, err
}

// layers returns the sources of settings, strongest first.
func (s Start) layers(l *loader, image container, bitnami bitnami) ([]Source, error) {
	klammVariables, klammErr := l.env.settings("KLAMM_")
	cfgVariables, cfgErr := l.env.settings("KAFKA_CFG_")
	kafkaVariables, kafkaErr := l.env.settings("KAFKA_")
	bitnamiVariables, bitnamiErr := bitnami.settings()
	stores, fallbackStores, storesErr := image.storeSettings(l)

	// Bitnami's script lets a mounted file win over the variables, and Apache's does the opposite.
	strongFiles, strongErr := s.mountedFiles(l, bitnami.mountedSettings())
	weakFiles, weakErr := s.mountedFiles(l, image.mountedSettings()...)
	if s.File != "" {
		var file Source
		file, weakErr = FromFile(s.File)
		weakFiles = []Source{file}
	}
	if err := errors.Join(klammErr, cfgErr, kafkaErr, bitnamiErr, storesErr, strongErr, weakErr); err != nil {
		return nil, err
	}

	for _, file := range slices.Concat(strongFiles, weakFiles) {
		if len(file.Values) == 0 {
			l.notef("%s holds no settings", file.Name)
		}
	}
	for _, file := range strongFiles {
		l.notef("%s: as in Bitnami's image, its settings win over the KAFKA_ variables", file.Name)
	}

	return slices.Concat(
		[]Source{FromMap(s.Flags), klammVariables},
		strongFiles,
		[]Source{cfgVariables},
		bitnamiVariables,
		[]Source{stores, kafkaVariables},
		l.env.renamedSettings(fallback),
		weakFiles,
		[]Source{fallbackStores, image.defaultListeners()},
	), nil
}

// mountedFiles reads those of the files that exist, unless the start names a file of its own.
func (s Start) mountedFiles(l *loader, paths ...string) (files []Source, err error) {
	for _, path := range paths {
		switch {
		case !exists(path), path == filepath.Clean(s.File):
		case s.File != "":
			l.notef("%s is not read, since --config names another file", path)
		default:
			file, err := FromFile(path)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

// exists reports whether a file is there. One that cannot be examined counts as there, so that reading it fails with the
// real cause.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return path != "" && !errors.Is(err, fs.ErrNotExist)
}

// addJAASFile gives each listener what the JAAS file has for its mechanisms, unless it has that in a setting of its own.
func addJAASFile(l *loader, bitnami bitnami) error {
	properties := l.env.javaProperties()
	// To Java, a second equals sign means that no other JAAS file counts.
	path := strings.TrimPrefix(strings.TrimPrefix(properties[jaasFileProperty], "="), "file:")
	path = bitnami.locate(path)
	if path == "" {
		path = bitnami.find("kafka_jaas.conf")
	}
	if path == "" {
		return nil
	}

	listeners, entries := l.listenersWithoutUsers(), l.missingJAASEntries()
	if listeners == nil && entries == nil {
		l.notef("the JAAS file %.200q has no effect: no listener takes the users of PLAIN or a keytab from it", path)
		return nil
	}
	if err := l.takeFromJAASFile(path, listeners, entries); err != nil {
		return fmt.Errorf("the JAAS file %.200q: %w", path, err)
	}
	return nil
}

// A jaasEntry names the login module that a listener has for one mechanism.
type jaasEntry struct{ listener, mechanism, class string }

// missingJAASEntries returns the entries for GSSAPI and OAUTHBEARER that the client listeners' own settings lack.
func (l *loader) missingJAASEntries() (missing []jaasEntry) {
	for _, s := range l.broker().clientSecurity() {
		for _, e := range []jaasEntry{{s.Listener, GSSAPI, "Krb5LoginModule"}, {s.Listener, OAuthBearer, "OAuthBearerLoginModule"}} {
			if s.offers(e.mechanism) && l.static[jaasName(e.listener, e.mechanism)] == "" {
				missing = append(missing, e)
			}
		}
	}
	return missing
}

func (l *loader) takeFromJAASFile(path string, plainListeners []string, entries []jaasEntry) error {
	file, err := readJAASFile(path)
	if err != nil {
		return err
	}

	properties := l.env.javaProperties()
	for _, listener := range plainListeners {
		users, err := file.plainUsers(listener, properties)
		if err != nil {
			return err
		}
		l.static[plainJAASName(listener)] = formatJAAS(users)
	}
	for _, e := range entries {
		entry, err := file.entry(e.listener, e.class, properties)
		if err != nil {
			return err
		}
		if entry != "" {
			l.static[jaasName(e.listener, e.mechanism)] = entry
		}
	}
	return nil
}

// checkRevocation refuses to start with TLS if the JVM would have checked for revoked certificates, since Klamm would let
// them in.
func checkRevocation(l *loader) error {
	b := l.broker()
	usesTLS := b.PeerSecurity().TLS || slices.ContainsFunc(b.clientSecurity(), func(s Security) bool { return s.TLS })
	if usesTLS && strings.EqualFold(l.env.javaProperties()[revocationProperty], "true") {
		return fmt.Errorf("-D%s asks for a check of revoked certificates, which is not supported", revocationProperty)
	}
	return nil
}
