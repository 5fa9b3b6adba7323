package config

import (
	"cmp"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// startSettings is what a broker was given at its start. Dynamic settings are laid over it and never change it.
type startSettings struct {
	static       map[string]string       // the broker settings that were given, by name
	expanded     map[string]bool         // the static settings whose values came through a placeholder
	initialUsers map[string]string       // the passwords of the first SCRAM users other than initial.user.name
	hosts        map[string][]netip.Addr // the names in max.connections.per.ip.overrides that have been looked up
}

// Defaults returns the settings of a broker that was given none.
func Defaults() *Broker { return newLoader(nil).broker() }

// WithDynamic returns b's static settings under the given dynamic ones: those for all brokers and, stronger, those for
// this one. It leaves out what ValidateBroker would refuse, since a newer release may have stored it.
func (b *Broker) WithDynamic(cluster, node map[string]string) *Broker {
	return newBroker(b.startSettings, validDynamic(cluster), validDynamic(node))
}

// validDynamic returns the parsed values of those settings that may be changed live and are valid.
func validDynamic(values map[string]string) map[string]string {
	valid := map[string]string{}
	for name, raw := range values {
		s := cmp.Or(brokerTable.find(name), findKafkaOnly(name))
		if s == nil || s.flags&dynamic == 0 {
			continue
		}
		if value, err := s.parse(raw, false); err == nil {
			valid[name] = value
		}
	}
	return valid
}

// IsSet reports whether the broker setting was given at start, under this name or another of the same meaning.
func (b *Broker) IsSet(name string) bool {
	return slices.ContainsFunc(sameMeaning(name), func(synonym string) bool {
		_, given := b.static[synonym]
		return given
	})
}

// Group returns the settings of a group with these overrides.
func (b *Broker) Group(overrides map[string]string) *Group {
	if len(overrides) == 0 && b.group != nil {
		return b.group
	}
	g := new(Group)
	fillFields(g, func(name string) string { return b.effectiveValue(groupTable.find(name), overrides) })
	return g
}

// newBroker resolves the layers into a Broker. Their values have all passed setting.parse, so the parsers' errors are
// ignored.
func newBroker(start startSettings, cluster, node map[string]string) *Broker {
	b := &Broker{startSettings: start, cluster: cluster, node: node}
	fillFields(b, b.value)
	fillFields(&b.Remote, b.value)

	// The remaining fields need a parser of their own, or more than one setting.
	given := func(name string) string { return strings.TrimPrefix(b.value(name), none) }
	brokerID := given("broker.id")
	if brokerID != "" && brokerID != "-1" && b.static["node.id"] == "" {
		b.NodeID = int32(toInt(brokerID))
	}

	b.LogDir = cmp.Or(given("log.dirs"), given("log.dir"))
	b.Listeners, _ = parseListeners(given("listeners"))
	b.AdvertisedListeners, _ = parseListeners(given("advertised.listeners"))
	b.ListenerSecurityProtocolMap, _ = parseProtocolMap(given("listener.security.protocol.map"))
	b.ControllerListenerNames = splitList(strings.ToUpper(given("controller.listener.names")))
	b.ControllerQuorumVoters, _ = parseVoters(given("controller.quorum.voters"))
	b.InterBrokerListenerName = strings.ToUpper(given("inter.broker.listener.name"))
	if b.AuthorizerClassName == NoAuthorizer {
		b.AuthorizerClassName = ""
	}
	b.SuperUsers, _ = parseSuperUsers(given("super.users"))
	limits, _ := parseConnectionLimits(given("max.connections.per.ip.overrides"))
	b.MaxConnectionsPerIPOverrides = limits.resolve(b.hosts)
	b.RackAwareReplicaSelector = given("replica.selector.class") == rackAwareSelector

	// With no wait at all, idle followers would spin.
	b.ReplicaFetchWaitMax = max(b.ReplicaFetchWaitMax, time.Millisecond)

	b.topic, b.group = b.resolveTopic(nil), b.Group(nil)
	return b
}

// value returns a broker setting's strongest value, or its default.
func (b *Broker) value(name string) string {
	for _, layer := range [...]map[string]string{b.node, b.cluster, b.static} {
		if value, ok := layer[name]; ok {
			return value
		}
	}
	return b.defaultOf(brokerTable.find(name))
}

// defaultOf returns a broker setting's default. Only that of the session timeout varies. Klamm's session is shorter than
// Kafka's, so a heartbeat interval copied from Kafka could fence a healthy broker. The session therefore grows with the
// interval, in the proportion of Kafka's defaults, 9000 to 2000.
func (b *Broker) defaultOf(s *setting) string {
	if s.name != "broker.session.timeout.ms" {
		return s.defaultValue
	}
	session := toInt(b.static["broker.heartbeat.interval.ms"]) * 9 / 2
	return strconv.FormatInt(min(max(session, toInt(s.defaultValue)), math.MaxInt32), 10)
}

// effectiveValue returns the value of a topic or group setting. That is its override, or else the value that another
// override implies, or else the first synonym that has one, in milliseconds if it is a time. An invalid override, which a
// newer release may have stored, is passed over.
func (b *Broker) effectiveValue(s *setting, overrides map[string]string) string {
	if raw, ok := overrides[s.name]; ok {
		if value, err := s.parse(raw, false); err == nil {
			return value
		}
	}
	if value, _ := impliedValue(s.name, overrides); value != "" {
		return value
	}
	if value, ok := b.adoptedValue(s.name, overrides); ok {
		return value
	}

	for _, name := range s.synonyms {
		value := b.value(name)
		if value == none {
			continue
		}
		if unit := unitMs(name); unit > 1 {
			return strconv.FormatInt(max(-1, toInt(value)*unit), 10)
		}
		return value
	}
	return s.defaultValue
}

// fillFields sets each field of the struct that target points to from the setting named in its `config` tag.
func fillFields(target any, value func(name string) string) {
	for field, v := range reflect.ValueOf(target).Elem().Fields() {
		if name := field.Tag.Get("config"); name != "" {
			setField(v, name, value(name))
		}
	}
}

// setField converts a parsed value to the field's type. A Duration takes its unit from the end of the setting's name.
func setField(field reflect.Value, name, value string) {
	switch value {
	case none:
		return
	case byCluster:
		value = strconv.Itoa(Unset)
	}

	switch p := field.Addr().Interface().(type) {
	case *time.Duration:
		*p = duration(toInt(value), time.Duration(unitMs(name))*time.Millisecond)
	case *bool:
		*p = value == "true"
	case *string:
		*p = value
	case *[]string:
		*p = splitList(value)
	case *float64:
		*p, _ = strconv.ParseFloat(value, 64)
	case *OffsetReset:
		*p, _ = parseOffsetReset(value)
	case *ThrottledReplicas:
		*p, _ = parseThrottledReplicas(value)
	default:
		field.SetInt(toInt(value))
	}
}

// toInt returns 0 for anything but a whole number. Values have been checked by the time that it is called.
func toInt(value string) int64 {
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

// duration returns n units. It saturates where that would overflow, and returns -1, for unlimited, if n is negative.
func duration(n int64, unit time.Duration) time.Duration {
	switch {
	case n < 0:
		return -1
	case n > int64(math.MaxInt64/unit):
		return math.MaxInt64
	}
	return time.Duration(n) * unit
}
