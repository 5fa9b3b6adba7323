package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/clientconfig"
	"github.com/klamm-mq/klamm/internal/textfile"
)

const (
	profileSuffix = ".properties"
	// defaultProfileFile holds the name of the profile that applies when nothing else names a cluster.
	defaultProfileFile = "default-profile"
)

// profileStore is the directory of profiles. Each is a Kafka client.properties, which only its owner may read or write.
type profileStore struct {
	// dir is empty if the environment names no home.
	dir    string
	getenv func(string) string
}

func (a *app) profiles() profileStore {
	store := profileStore{dir: a.Getenv("KLAMM_CONFIG_DIR"), getenv: a.Getenv}
	if base := a.Getenv("XDG_CONFIG_HOME"); store.dir == "" && base != "" {
		store.dir = filepath.Join(base, "klamm")
	}
	if home := a.Getenv("HOME"); store.dir == "" && home != "" {
		store.dir = filepath.Join(home, ".config", "klamm")
	}
	return store
}

func (p profileStore) path(name string) (string, error) {
	if !regexp.MustCompile(`^\w[\w.-]{0,99}$`).MatchString(name) {
		return "", fmt.Errorf("%q cannot name a profile: use up to 100 letters, digits, dots, dashes and underscores", name)
	}
	if p.dir == "" {
		return "", errors.New("profiles need $HOME or $KLAMM_CONFIG_DIR")
	}
	return filepath.Join(p.dir, name+profileSuffix), nil
}

// find returns the file of a profile that exists.
func (p profileStore) find(name string) (string, fs.FileInfo, error) {
	path, err := p.path(name)
	if err != nil {
		return "", nil, err
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil, fmt.Errorf("there is no profile %q; klamm profile list shows those that exist", name)
	}
	return path, info, err
}

// read refuses a profile that others can write, since they could send its secret elsewhere, and one with a secret that they can read.
func (p profileStore) read(name string) (values map[string]string, path string, err error) {
	path, info, err := p.find(name)
	if err != nil {
		return nil, "", err
	}
	values, err = clientconfig.Read(path, clientconfig.Env{Getenv: p.getenv})
	mode := info.Mode().Perm()
	if err == nil && (mode&0o002 != 0 || mode&0o077 != 0 && holdsSecret(values)) {
		return nil, "", fmt.Errorf("the profile %q is open to other users; run: chmod 600 %s", name, path)
	}
	return values, path, err
}

func holdsSecret(values map[string]string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(values)), regexp.MustCompile(`\.(password|secret|token|key|config)$`).MatchString)
}

func (p profileStore) names() (names []string, err error) {
	entries, err := os.ReadDir(p.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, isProfile := strings.CutSuffix(entry.Name(), profileSuffix); isProfile {
			names = append(names, name)
		}
	}
	return names, err
}

// defaultName returns "" if no profile has been made the default.
func (p profileStore) defaultName() (string, error) {
	if p.dir == "" {
		return "", nil
	}
	content, err := textfile.Read(filepath.Join(p.dir, defaultProfileFile))
	// A container's user often has a home that it may not enter, and then has no profiles either.
	if _, dirErr := os.ReadDir(p.dir); dirErr != nil || errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(content)), err
}

// setDefault takes "" for no profile.
func (p profileStore) setDefault(name string) error {
	current, err := p.defaultName()
	if err != nil || current == name {
		return err
	}
	return p.replaceFile(filepath.Join(p.dir, defaultProfileFile), name+"\n")
}

func (p profileStore) write(path string, values map[string]string) error {
	escaper := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)
	nameEscaper := strings.NewReplacer("=", `\=`, ":", `\:`, " ", `\ `, "\t", `\t`, "\f", `\f`, "#", `\#`, "!", `\!`)
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] != strings.TrimSpace(values[name]) {
			return fmt.Errorf("%s begins or ends with white space, which a profile cannot hold; leave it to its variable", name)
		}
		fmt.Fprintf(&text, "%s=%s\n", nameEscaper.Replace(escaper.Replace(name)), escaper.Replace(values[name]))
	}
	return p.replaceFile(path, text.String())
}

// replaceFile goes through a new file, which has mode 0600 from the start. A failure leaves the old content.
func (p profileStore) replaceFile(path, content string) error {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(p.dir, ".new-*")
	if err != nil {
		return err
	}
	_, err = temp.WriteString(content)
	err = cmp.Or(err, temp.Sync(), temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}
