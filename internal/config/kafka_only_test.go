package config

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
)

// harmlessValue returns a value that the row admits.
func harmlessValue(s *setting) string {
	switch {
	case s.bounds.unsupported != "":
		value, _, _ := strings.Cut(s.bounds.text, ",")
		return value
	case s.typ == boolean:
		return "true"
	}
	return "7"
}

func TestEveryKafkaOnlySettingIsIgnoredOrRefused(t *testing.T) {
	b := Defaults()
	for i, s := range kafkaOnlyBroker {
		isTwice := brokerTable.find(s.name) != nil || i > 0 && kafkaOnlyBroker[i-1].name == s.name
		equal(t, s.name+" has two rows", isTwice, false)
		for _, name := range []string{s.name, "listener.name.a." + s.name} {
			harmless := map[string]string{name: harmlessValue(s)}
			liveError := "cannot be changed"
			if s.flags&dynamic != 0 {
				liveError = ""
				equal(t, name+" described", show(b.WithDynamic(harmless, nil).DescribeBroker(1), name) != "absent", true)
			}
			failsWith(t, name+" live", b.ValidateBroker(harmless), liveError)
			if s.name == providersSetting {
				continue // obeyed at the start
			}
			started, notes, err := Load(FromMap(harmless))
			failsWith(t, name, err, "")
			equal(t, name, started, b)
			equal(t, "notes", notes, []string{`settings: "` + name + `" has no effect in Klamm`})
			if s.bounds.unsupported == "" {
				continue
			}
			asking := map[string]string{name: map[bool]string{true: "true", false: "7"}[s.typ == boolean]}
			_, _, err = Load(FromMap(asking))
			failsWith(t, name, err, `"`+name+`" asks for `+s.bounds.unsupported)
			failsWith(t, name+" live", b.ValidateBroker(asking), s.name)
		}
	}
}

func TestKafkaOnlySettingsOfTopicsAndGroupsAreKept(t *testing.T) {
	b := Defaults()
	for _, c := range []struct {
		rows     table
		validate func(map[string]string) error
		describe func(map[string]string) []Entry
	}{
		{kafkaOnlyTopic, b.ValidateTopic, func(overrides map[string]string) []Entry { return b.DescribeTopic(overrides, 1) }},
		{kafkaOnlyGroup, b.ValidateGroup, b.DescribeGroup},
	} {
		for _, s := range c.rows {
			overrides := map[string]string{s.name: harmlessValue(s)}
			failsWith(t, s.name, c.validate(overrides), "")
			failsWith(t, s.name, c.validate(map[string]string{s.name: "many"}), s.name)
			equal(t, s.name, strings.Fields(show(c.describe(overrides), s.name))[0], harmlessValue(s))
			equal(t, s.name+" unset", show(c.describe(nil), s.name), "absent")
		}
	}
}

// TestEverySettingIsObeyedOrNoted gives each row of the broker's table its default.
func TestEverySettingIsObeyedOrNoted(t *testing.T) {
	for _, s := range brokerTable {
		if s.defaultValue == none || s.defaultValue == byCluster {
			continue
		}
		b, notes, err := Load(FromMap(map[string]string{s.name: s.defaultValue}))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, s.name+" is set", b.IsSet(s.name) && IsKnown(kmsg.ConfigResourceTypeBroker, s.name), true)
		equal(t, s.name+" is said to have no effect", notesWith(notes, "no effect") == 1, s.flags&noEffect != 0)
	}
}

func TestKafkasOtherSpellings(t *testing.T) {
	b := load(t, "broker.heartbeat.interval.ms=3000 sasl.enabled.mechanisms=GSSAPI log.retention.hours=-2 replica.fetch.wait.max.ms=0 "+
		"listener.security.protocol.map=A:SSL,B:SSL,A:SSL, listeners=A://:1, "+
		"group.consumer.assignors=org.apache.kafka.coordinator.group.assignor.RangeAssignor,uniform")
	equal(t, "values",
		[]any{
			b.BrokerSessionTimeout, b.Topic(nil).Retention, b.ReplicaFetchWaitMax, b.ListenerSecurityProtocolMap, b.GroupConsumerAssignors,
		},
		[]any{13500 * time.Millisecond, time.Duration(-1), time.Millisecond, pairs("A=SSL B=SSL"), []string{"range", "uniform"}})
	equal(t, "the session", show(b.DescribeBroker(1), "broker.session.timeout.ms"), "13500 5: broker.session.timeout.ms=13500@5")
}

func TestConnectionLimitsByHostName(t *testing.T) {
	loopback := netip.MustParseAddr("127.0.0.1")
	started := mustStart(t, nil, "KAFKA_MAX_CONNECTIONS_PER_IP_OVERRIDES=localhost:100,")
	equal(t, "at the start", started.MaxConnectionsPerIPOverrides[loopback], 100)
	equal(t, "after another change", started.WithDynamic(pairs("max.connections=9"), nil).MaxConnectionsPerIPOverrides[loopback], 100)
	live, err := Defaults().WithDynamic(pairs("max.connections.per.ip.overrides=localhost:5"), nil).WithHostsResolved(t.Context())
	failsWith(t, "live", err, "")
	equal(t, "live", live.MaxConnectionsPerIPOverrides[loopback], 5)
}

func TestSettingsThatTheFirstReleaseRefusesNeedLevel2(t *testing.T) {
	for _, c := range []struct {
		name, value string
		level       format.Item
	}{
		{"log.retention.ms", "1000", 1},
		{"max.connections.per.ip.overrides", "127.0.0.1:5", 1},
		{"max.connections.per.ip.overrides", "localhost:5", 2},
		{"sasl.kerberos.min.time.before.relogin", "1000", 2},
		{"group.coordinator.max.bytes", "1000", 2},
		{"max.producer.states", "1000", 2},
		{"num.replica.fetchers", "2", 2},
		{"max.transactional.ids", "1000", 2},
		{"schedule.max.pending.records", "1000", 2},
	} {
		if got := FormatItem(kmsg.ConfigResourceTypeBroker, c.name, c.value); got != c.level {
			t.Errorf("%s=%s needs level %d, want %d", c.name, c.value, got, c.level)
		}
	}
}
