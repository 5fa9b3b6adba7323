package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/magiconair/properties"
)

// A Source is one layer of static settings.
type Source struct {
	Name   string // where the values came from, for errors and notes
	Values map[string]string
}

// FromMap returns the settings given as flags or by an embedding program.
func FromMap(values map[string]string) Source { return Source{Name: "settings", Values: values} }

// FromFile returns the settings in a server.properties file.
func FromFile(path string) (Source, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Source{}, fmt.Errorf("read settings: %w", err)
	}
	return fromProperties(path, content)
}

func fromProperties(name string, content []byte) (Source, error) {
	if bytes.IndexByte(content, 0) >= 0 {
		return Source{}, fmt.Errorf("%s: not UTF-8 text", name)
	}
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))
	// The parser would end a continued line at the second half of a CRLF.
	content = bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	p, err := loader.LoadBytes(content)
	if err != nil {
		return Source{}, fmt.Errorf("%s: %w", name, err)
	}
	return Source{Name: name, Values: p.Map()}, nil
}

// Load checks and merges the layers, strongest first. The notes name what it ignored, one line for each setting.
func Load(layers ...Source) (*Broker, []string, error) {
	l := loader{static: map[string]string{}, foreign: map[string]string{}}
	for _, layer := range layers {
		l.add(layer)
	}
	if len(l.errs) > 0 {
		return nil, nil, errors.Join(l.errs...)
	}
	b := newBroker(l.static, nil, nil)
	if err := errors.Join(b.checkConsistent(), b.checkListeners(), b.checkSecurity(), b.checkForeign(l.foreign), b.checkTopology(l.foreign)); err != nil {
		return nil, nil, err
	}
	return b, append(l.notes, b.strayScopes()...), nil
}

type loader struct {
	static  map[string]string // settings of the table, parsed
	foreign map[string]string // all others
	notes   []string
	errs    []error
}

func (l *loader) add(layer Source) {
	// A stronger layer hides a weaker one's synonyms too: hours in a flag win over milliseconds in the file.
	hidden := map[string]bool{}
	for name := range l.static {
		for _, same := range sameMeaning(name) {
			hidden[same] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(layer.Values)) {
		name, raw := strings.TrimSpace(key), strings.TrimSpace(layer.Values[key])
		s, scope := findStatic(name)
		if scope != "" {
			name = strings.ToLower(name)
		}
		switch {
		case s == nil:
			l.addForeign(layer.Name, name, raw)
		case hidden[name], raw == "" && s.def == none:
		default:
			value, err := s.parse(raw, true)
			if err != nil {
				l.errs = append(l.errs, fmt.Errorf("%s: %w", layer.Name, err))
				continue
			}
			l.static[name] = value
			if s.flags&inert != 0 {
				l.notes = append(l.notes, fmt.Sprintf("%s: %q has no effect in Klamm", layer.Name, name))
			}
		}
	}
}

func (l *loader) addForeign(source, name, value string) {
	if _, seen := l.foreign[name]; seen {
		return
	}
	l.foreign[name] = value
	note := "is not a known setting and is ignored"
	switch s := cmp.Or(topicTable.find(name), groupTable.find(name)); {
	case s != nil && len(s.synonyms) > 0:
		note = "is not a broker setting and is ignored; its default is set with " + s.synonyms[0]
	case name == "zookeeper.connect":
		note = zooKeeperNote
	case strings.HasPrefix(name, "zookeeper."), name == "process.roles":
		return
	case isKafkaOnly(name):
		note = "has no effect in Klamm"
	}
	l.notes = append(l.notes, fmt.Sprintf("%s: %.200q %s", source, name, note))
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
