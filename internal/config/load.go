package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/klamm-mq/klamm/internal/textfile"
)

// base64Line matches a line of a PEM key, which must not reach the log as the name of an unknown setting.
var base64Line = lazyRegexp(`^[A-Za-z0-9+/]{20,}\s*$`)

// A Source is one layer of static settings.
type Source struct {
	Name   string // where the values came from, for errors and notes
	Values map[string]string
}

// FromMap returns the settings given as flags or by an embedding program.
func FromMap(values map[string]string) Source { return Source{Name: "settings", Values: values} }

// FromFile returns the settings in a server.properties file.
func FromFile(path string) (Source, error) {
	content, err := textfile.Read(path)
	if err != nil {
		return Source{}, fmt.Errorf("read settings: %w", err)
	}
	return fromProperties(path, content)
}

func fromProperties(name string, content []byte) (Source, error) {
	values, err := parseProperties(content)
	if err != nil {
		return Source{}, fmt.Errorf("%s: %w", name, err)
	}
	return Source{Name: name, Values: values}, nil
}

// Load checks and merges the layers, strongest first. The notes name what it ignored, one line for each setting.
func Load(layers ...Source) (*Broker, []string, error) {
	l := newLoader(nil)
	if err := l.merge(layers); err != nil {
		return nil, nil, err
	}
	return l.finish()
}

// loader merges the layers of static settings into its startSettings, strongest layer first.
type loader struct {
	startSettings
	env       environment
	providers providers
	unlisted  map[string]string // the settings that were given but are not in brokerTable, some of which stop the start
	notes     []string          // lines for the log, about settings that do not do what they say
}

func newLoader(env environment) *loader {
	start := startSettings{static: map[string]string{}, expanded: map[string]bool{}, initialUsers: map[string]string{}}
	return &loader{startSettings: start, env: env, unlisted: map[string]string{}}
}

func (l *loader) notef(format string, args ...any) {
	l.notes = append(l.notes, fmt.Sprintf(format, args...))
}

// broker returns the settings that have been merged so far.
func (l *loader) broker() *Broker {
	return newBroker(l.startSettings, nil, nil)
}

// merge goes through the layers twice. The second pass takes the settings under a listener's prefix, because it needs the
// listeners' names from the first to tell where such a prefix ends.
func (l *loader) merge(layers []Source) (err error) {
	l.providers, err = newProviders(layers, l.env)
	if err != nil {
		return err
	}

	var errs []error
	for _, layer := range layers {
		errs = append(errs, l.add(layer, nil))
	}

	listeners := l.broker().listenerNames()
	for _, layer := range layers {
		errs = append(errs, l.add(layer, listeners))
	}
	return errors.Join(errs...)
}

// add merges one layer. If listeners is nil it takes the settings that have no listener's prefix, and otherwise those that
// do.
func (l *loader) add(layer Source, listeners []string) error {
	// A stronger layer hides a weaker one's synonyms too: hours in a flag win over milliseconds in the file.
	hidden := map[string]bool{}
	for name := range l.static {
		for _, same := range sameMeaning(name) {
			hidden[same] = true
		}
	}

	var errs []error
	for _, key := range slices.Sorted(maps.Keys(layer.Values)) {
		name, raw := strings.TrimFunc(key, isInvisible), strings.TrimSpace(layer.Values[key])
		s, scope := findStatic(name)
		hasPrefix, wantsPrefix := scope != "", listeners != nil
		if hasPrefix != wantsPrefix {
			continue
		}
		if hasPrefix {
			name = listenerPrefix + restoreScopeSpelling(scope, listeners) + "." + s.name
		}

		var err error
		if s == nil {
			err = l.addUnlisted(layer.Name, name, raw)
		} else if !hidden[name] {
			err = l.addStatic(layer.Name, s, name, raw)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", layer.Name, err))
		}
	}
	return errors.Join(errs...)
}

// isInvisible reports whether a character should be trimmed from a name. That includes the byte-order mark, which ends up
// before a name when two files are joined.
func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// addStatic expands, checks and stores a setting of the table. An empty value for a setting without a default counts as not
// given, because templates leave such values behind.
func (l *loader) addStatic(source string, s *setting, name, raw string) error {
	text, err := l.providers.expand(raw)
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}

	expanded := text != raw
	if strings.TrimSpace(text) == "" && s.defaultValue == none {
		if expanded && s.typ == password {
			return fmt.Errorf("%s: its placeholder expands to nothing", s.name)
		}
		return nil
	}

	value, err := s.parse(text, true)
	if err != nil && expanded {
		// The error from parse would quote the expanded text, which may be a secret.
		return fmt.Errorf("%s: its placeholder expands to an invalid value, which is not shown; it must be %s",
			s.name, cmp.Or(s.bounds.text, "of type "+strings.ToLower(s.typ.String())))
	}
	if err != nil {
		return err
	}

	l.static[name] = value
	if expanded {
		l.expanded[name] = true
	}
	if s.flags&noEffect != 0 {
		l.notef("%s: %q has no effect in Klamm", source, name)
	}
	return nil
}

// addUnlisted handles a setting that is not in brokerTable. It fails if ignoring the setting would be unsafe, and otherwise
// leaves a note.
func (l *loader) addUnlisted(source, name, value string) (err error) {
	if _, seen := l.unlisted[name]; seen {
		return nil
	}

	isJAASOption := strings.HasPrefix(name, "user_") && strings.HasPrefix(value, `"`)
	if isJAASOption {
		return fmt.Errorf("%.200q is cut off from its %s: the line before it must end with a backslash, and no space after it",
			name, jaasSetting)
	}
	if base64Line().MatchString(name) {
		l.notef("%s: a line that looks like part of a key or certificate is ignored; end the line before it with a backslash", source)
		return nil
	}

	// Only the values that will be looked at are expanded, so that a broken placeholder in an ignored setting stops nothing.
	row := findKafkaOnly(name)
	mayStopStart := row != nil && row.bounds.unsupported != "" && name != providersSetting
	if mayStopStart || slices.Contains(checkedAtStart(), name) {
		value, err = l.providers.expand(value)
		if err != nil {
			return fmt.Errorf("%.200q: %w", name, err)
		}
	}

	l.unlisted[name] = value
	if mayStopStart && row.bounds.check(value) != nil {
		return fmt.Errorf("%.200q asks for %s, which is not supported", name, row.bounds.unsupported)
	}
	if note := unlistedNote(name); note != "" {
		l.notef("%s: %.200q %s", source, name, note)
	}
	return nil
}

// unlistedNote says what becomes of a setting that is not in the broker's table, or is empty if nothing need be said.
func unlistedNote(name string) string {
	inFamily := slices.ContainsFunc(kafkaOnlyFamilies(), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	isObeyed := strings.HasPrefix(name, providersSetting+".") || slices.Contains(checkedAtStart(), name)
	s := cmp.Or(topicTable.find(name), groupTable.find(name))
	switch {
	case s != nil && len(s.synonyms) > 0:
		return "is not a broker setting and is ignored; its default is set with " + s.synonyms[0]
	case name == "zookeeper.connect":
		return zooKeeperNote
	case name == "", strings.HasPrefix(name, "zookeeper."), isObeyed:
		return ""
	case inFamily, findKafkaOnly(name) != nil:
		return "has no effect in Klamm"
	}
	return "is not a known setting and is ignored"
}

// finish checks the settings against each other.
func (l *loader) finish() (*Broker, []string, error) {
	l.resolveUnprefixedJAAS()
	b := l.broker()
	err := errors.Join(
		b.checkConsistent(),
		b.checkListeners(),
		b.checkSecurity(),
		b.checkPeerChanges(),
		b.checkMechanisms(),
		b.checkUnknownListeners(),
		b.checkTopology(l.unlisted),
		b.checkMetadataDir(l.unlisted),
	)
	if err != nil {
		return nil, nil, err
	}
	return b, slices.Concat(l.notes, b.unknownListenerNotes(), b.unusedProtectionNotes()), nil
}

// checkListeners refuses a listener whose protection is unknown, or that clients cannot reach.
func (b *Broker) checkListeners() error {
	names := slices.Clone(b.ControllerListenerNames)
	for _, l := range slices.Concat(b.Listeners, b.AdvertisedListeners) {
		names = append(names, l.Name)
	}

	if b.InterBrokerListenerName != "" {
		names = append(names, b.InterBrokerListenerName)
	}

	for _, name := range names {
		// As in Kafka, a controller listener is PLAINTEXT if no map is given at all.
		defaultsToPlaintext := b.ListenerSecurityProtocolMap == nil && slices.Contains(b.ControllerListenerNames, name)
		if !isSecurityProtocol(b.protocolOf(name)) && !defaultsToPlaintext {
			return fmt.Errorf("listener %q is missing from listener.security.protocol.map", name)
		}
	}

	for _, l := range b.AdvertisedListeners {
		if l.Host == "0.0.0.0" || l.Host == "::" {
			return fmt.Errorf("advertised.listeners: clients cannot connect to %s; give a name or address that they can reach", l.Host)
		}
		if b.Listeners != nil && !slices.ContainsFunc(b.Listeners, func(own Listener) bool { return own.Name == l.Name }) {
			return fmt.Errorf("advertised.listeners: %q is not among listeners", l.Name)
		}
	}
	return nil
}
