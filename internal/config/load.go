package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/klamm-mq/klamm/internal/textfile"
)

// base64Line matches a line of a PEM key, which must not reach the log as the name of an unknown setting.
var base64Line = regexp.MustCompile(`^[A-Za-z0-9+/]{20,}\s*$`)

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

type loader struct {
	startSettings
	env       environment
	providers providers
	foreign   map[string]string // the settings that are not in the broker's table
	notes     []string
}

func newLoader(env environment) *loader {
	start := startSettings{static: map[string]string{}, expanded: map[string]bool{}, initialUsers: map[string]string{}}
	return &loader{startSettings: start, env: env, foreign: map[string]string{}}
}

func (l *loader) notef(format string, args ...any) {
	l.notes = append(l.notes, fmt.Sprintf(format, args...))
}

// broker returns the settings that have been merged so far.
func (l *loader) broker() *Broker {
	return newBroker(l.startSettings, nil, nil)
}

// merge takes the settings under a listener's prefix last, since it needs the listeners' names for them.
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

// add takes the settings under a listener's prefix if it is given the listeners, and otherwise the rest.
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
		if (scope != "") != (listeners != nil) {
			continue
		}
		if scope != "" {
			name = listenerPrefix + spellScope(scope, listeners) + "." + s.name
		}
		var err error
		if s == nil {
			err = l.addForeign(layer.Name, name, raw)
		} else if !hidden[name] {
			err = l.addStatic(layer.Name, s, name, raw)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", layer.Name, err))
		}
	}
	return errors.Join(errs...)
}

// isInvisible includes the byte-order mark, which joining two files leaves before a name.
func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func (l *loader) addStatic(source string, s *setting, name, raw string) error {
	text, err := l.providers.expand(raw)
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	expanded := text != raw
	if strings.TrimSpace(text) == "" && s.def == none {
		if expanded && s.typ == password {
			return fmt.Errorf("%s: its placeholder expands to nothing", s.name)
		}
		return nil
	}
	value, err := s.parse(text, true)
	if err != nil && expanded {
		return fmt.Errorf("%s: its placeholder expands to an invalid value, which is not shown; it must be %s",
			s.name, cmp.Or(s.bounds.text, "of type "+strings.ToLower(s.typ.String())))
	} else if err != nil {
		return err
	}
	l.static[name] = value
	if expanded {
		l.expanded[name] = true
	}
	if s.flags&inert != 0 {
		l.notef("%s: %q has no effect in Klamm", source, name)
	}
	return nil
}

func (l *loader) addForeign(source, name, value string) (err error) {
	if _, seen := l.foreign[name]; seen {
		return nil
	}
	isJAASOption := strings.HasPrefix(name, "user_") && strings.HasPrefix(value, `"`)
	if isJAASOption {
		return fmt.Errorf("%.200q is cut off from its %s: the line before it must end with a backslash, and no space after it",
			name, jaasSetting)
	}
	if base64Line.MatchString(name) {
		l.notef("%s: a line that looks like part of a key or certificate is ignored; end the line before it with a backslash", source)
		return nil
	}
	row := findKafkaOnly(name)
	mayStopStart := row != nil && row.bounds.unsupported != "" && name != providersSetting
	if mayStopStart || slices.Contains(checkedAtStart(), name) {
		value, err = l.providers.expand(value)
		if err != nil {
			return fmt.Errorf("%.200q: %w", name, err)
		}
	}
	l.foreign[name] = value
	if mayStopStart && row.bounds.check(value) != nil {
		return fmt.Errorf("%.200q asks for %s, which is not supported", name, row.bounds.unsupported)
	}
	if note := foreignNote(name); note != "" {
		l.notef("%s: %.200q %s", source, name, note)
	}
	return nil
}

// foreignNote says what becomes of a setting that is not in the broker's table, or is empty if nothing need be said.
func foreignNote(name string) string {
	inFamily := slices.ContainsFunc(kafkaOnlyFamilies(), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	isObeyed := strings.HasPrefix(name, providersSetting+".") || slices.Contains(checkedAtStart(), name)
	switch s := cmp.Or(topicTable.find(name), groupTable.find(name)); {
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
	l.scopeBareJAAS()
	b := l.broker()
	err := errors.Join(b.checkConsistent(), b.checkListeners(), b.checkSecurity(), b.checkMechanisms(), b.checkStrayScopes(),
		b.checkTopology(l.foreign), b.checkMetadataDir(l.foreign))
	if err != nil {
		return nil, nil, err
	}
	return b, slices.Concat(l.notes, b.strayScopeNotes(), b.idleProtectionNotes()), nil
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
		if !isSecurityProtocol(b.protocolOf(name)) && (b.ListenerSecurityProtocolMap != nil || !slices.Contains(b.ControllerListenerNames, name)) {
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
