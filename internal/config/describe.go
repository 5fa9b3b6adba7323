package config

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An Entry is one setting as DescribeConfigs reports it. The Describe methods fill in synonyms and documentation; the
// caller drops those that the request did not ask for.
type Entry = kmsg.DescribeConfigsResponseResourceConfig

type synonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym

// sourcedValues is one layer of settings, with the source that DescribeConfigs reports for it.
type sourcedValues struct {
	values map[string]string
	source kmsg.ConfigSource
}

// DescribeTopic lists every topic setting, sorted by name. It shows minISR for a min.insync.replicas that nobody has set.
func (b *Broker) DescribeTopic(overrides map[string]string, minISR int) []Entry {
	entries := b.describeOverridden(topicTable, overrides, kmsg.ConfigSourceDynamicTopicConfig, int64(minISR))
	return withKafkaOnly(entries, kmsg.ConfigResourceTypeTopic, sourcedValues{overrides, kmsg.ConfigSourceDynamicTopicConfig})
}

// DescribeGroup lists every group setting, sorted by name.
func (b *Broker) DescribeGroup(overrides map[string]string) []Entry {
	entries := b.describeOverridden(groupTable, overrides, kmsg.ConfigSourceGroupConfig, 0)
	return withKafkaOnly(entries, kmsg.ConfigResourceTypeGroupConfig, sourcedValues{overrides, kmsg.ConfigSourceGroupConfig})
}

// describeOverridden describes a topic or a group. It shows unset for a setting whose default is byCluster.
func (b *Broker) describeOverridden(t table, overrides map[string]string, source kmsg.ConfigSource, unset int64) []Entry {
	entries := make([]Entry, 0, len(t))
	for _, s := range t {
		value := b.effectiveValue(s, overrides)
		var synonyms []synonym
		if _, ok := overrides[s.name]; ok {
			synonyms = append(synonyms, synonym{Name: s.name, Value: &value, Source: source})
		}
		switch {
		case len(s.synonyms) > 0:
			synonyms = append(synonyms, b.synonyms(s.synonyms[0], s.synonyms, unset)...)
		case source == kmsg.ConfigSourceGroupConfig:
			// Kafka lists the default of a setting without broker synonyms for groups, but not for topics.
			defaultValue := displayValue(s, s.defaultValue, unset)
			synonyms = append(synonyms, synonym{Name: s.name, Value: defaultValue, Source: kmsg.ConfigSourceDefaultConfig})
		}
		entries = append(entries, b.hideExpanded(s, newEntry(s, displayValue(s, value, unset), synonyms)))
	}
	return entries
}

// DescribeBroker lists every broker setting, sorted by name, with the defaults in effect in a cluster of that size.
func (b *Broker) DescribeBroker(clusterSize int) []Entry {
	entries := make([]Entry, 0, len(brokerTable))
	for _, s := range brokerTable {
		value, unset := b.value(s.name), b.clusterDefault(s.name, clusterSize)
		if s.name == "node.id" || s.name == "broker.id" {
			value = strconv.Itoa(int(b.NodeID))
		}
		entry := newEntry(s, displayValue(s, value, unset), b.synonyms(s.name, s.brokerSynonyms(), unset))
		entry.ReadOnly = s.flags&dynamic == 0
		entries = append(entries, b.hideExpanded(s, entry))
	}

	return withKafkaOnly(entries, kmsg.ConfigResourceTypeBroker,
		sourcedValues{b.node, kmsg.ConfigSourceDynamicBrokerConfig}, sourcedValues{b.cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig})
}

// hideExpanded hides free text that came through a placeholder, as it would a password, since placeholders exist to keep
// secrets out of files. A number, or one of a few known words, is no secret and stays visible.
func (b *Broker) hideExpanded(s *setting, entry Entry) Entry {
	isFreeText := (s.typ == text || s.typ == list) && (s.bounds.words == nil || s.bounds.open)
	for i, synonym := range entry.ConfigSynonyms {
		if !isFreeText || synonym.Source != kmsg.ConfigSourceStaticBrokerConfig || !b.expanded[synonym.Name] {
			continue
		}
		entry.ConfigSynonyms[i].Value = nil
		if i == 0 {
			entry.Value = nil
			entry.IsSensitive = true
		}
	}
	return entry
}

// DescribeCluster lists the dynamic settings that apply to all brokers, sorted by name: the broker resource with an empty name.
func (b *Broker) DescribeCluster() []Entry {
	shared := &Broker{startSettings: b.startSettings, cluster: b.cluster}
	var entries []Entry
	for _, s := range brokerTable {
		if value, ok := b.cluster[s.name]; ok {
			synonyms := slices.DeleteFunc(shared.synonyms(s.name, s.brokerSynonyms(), 0), func(s synonym) bool {
				return s.Source != kmsg.ConfigSourceDynamicDefaultBrokerConfig
			})
			entries = append(entries, newEntry(s, displayValue(s, value, 0), synonyms))
		}
	}
	return withKafkaOnly(entries, kmsg.ConfigResourceTypeBroker, sourcedValues{b.cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig})
}

// brokerSynonyms returns the names under which a broker setting can be given, its own included.
func (s *setting) brokerSynonyms() []string {
	if len(s.synonyms) == 0 {
		return []string{s.name}
	}
	return s.synonyms
}

// clusterDefault returns what a broker setting whose default is byCluster comes to.
func (b *Broker) clusterDefault(name string, clusterSize int) int64 {
	minISR := func(factor int16) int64 {
		if ReplicationFactor(factor, clusterSize) >= 3 {
			return 2
		}
		return 1
	}

	switch name {
	case "group.initial.rebalance.delay.ms":
		return b.InitialRebalanceDelay(clusterSize).Milliseconds()
	case "min.insync.replicas":
		return minISR(b.DefaultReplicationFactor)
	case "transaction.state.log.min.isr":
		if b.MinInsyncReplicas != Unset {
			return int64(b.MinInsyncReplicas)
		}
		return minISR(b.TransactionStateLogReplicationFactor)
	}
	return int64(ReplicationFactor(Unset, clusterSize))
}

// synonyms lists the values of names, layer by layer. As in Kafka, the list starts at the first value of name itself, and
// is empty if that has none.
func (b *Broker) synonyms(name string, names []string, unset int64) []synonym {
	var found []synonym
	for _, layer := range []sourcedValues{
		{b.node, kmsg.ConfigSourceDynamicBrokerConfig},
		{b.cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig},
		{b.static, kmsg.ConfigSourceStaticBrokerConfig},
		{nil, kmsg.ConfigSourceDefaultConfig},
	} {
		for _, n := range names {
			s := brokerTable.find(n)
			value, ok := layer.values[n]
			if layer.source == kmsg.ConfigSourceDefaultConfig {
				value, ok = b.defaultOf(s), s.defaultValue != none
			}
			if ok {
				found = append(found, synonym{Name: n, Value: displayValue(s, value, unset), Source: layer.source})
			}
		}
	}

	if i := slices.IndexFunc(found, func(s synonym) bool { return s.Name == name }); i >= 0 {
		return found[i:]
	}
	return nil
}

// displayValue returns a value as DescribeConfigs shows it, which is null for a password and for a setting that has none.
func displayValue(s *setting, value string, unset int64) *string {
	switch {
	case s.typ == password, value == none:
		return nil
	case value == byCluster:
		value = strconv.FormatInt(unset, 10)
	}
	return &value
}

// newEntry takes the entry's source from its strongest synonym.
func newEntry(s *setting, value *string, synonyms []synonym) Entry {
	entry := kmsg.NewDescribeConfigsResponseResourceConfig()
	entry.Name, entry.Value, entry.ConfigType, entry.ConfigSynonyms = s.name, value, s.typ, synonyms
	entry.Source = kmsg.ConfigSourceDefaultConfig
	if len(synonyms) > 0 {
		entry.Source = synonyms[0].Source
	}
	entry.IsDefault = entry.Source == kmsg.ConfigSourceDefaultConfig
	entry.IsSensitive = s.typ == password
	entry.Documentation = new(s.documentation())
	return entry
}

func (s *setting) documentation() string {
	if s.flags&noEffect != 0 {
		return strings.TrimSpace("No effect. " + s.help)
	}
	return s.help
}
