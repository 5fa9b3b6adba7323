package config

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/format"
)

// These tables hold the settings that Klamm has, by kind of resource. They are built once and never written.
var (
	topicTable    = newTable(topicRows())
	listenerTable = newTable(listenerRows(), oauthRows(), kerberosRows())
	groupTable    = newTable(groupRows())
	brokerTable   = newTable(
		nodeRows(), listenerRows(), accessRows(), clusterRows(), logRows(),
		auditRows(), consoleLoginRows(),
		remoteRows(),
		groupCoordinatorRows(), transactionCoordinatorRows(), shareBrokerRows(),
		oauthRows(), kerberosRows(),
		registryRows(),
		mirrorRows(),
		defaultRows(topicTable), defaultRows(groupTable),
	)
)

// row begins a row of a table, which withHelp and withSynonyms complete. The default is written as a user would write it, or
// is none or byCluster. Inlined in hundreds of rows, it would add 100 KB of code to what every start reads.
//
//go:noinline
func row(name string, typ configType, defaultValue string, b bounds, f flags) *setting {
	return &setting{name: name, typ: typ, defaultValue: defaultValue, bounds: b, flags: f}
}

// withHelp sets the text that DescribeConfigs and docs/configuration.md show.
func (s *setting) withHelp(help string) *setting {
	s.help = help
	return s
}

// withFormatItem keeps a live change of the setting out of the metadata until the cluster's format level allows the item.
// A release refuses every change to a resource that has a setting which it does not know, so a rollback would suffer.
func (s *setting) withFormatItem(item format.Item) *setting {
	s.formatItem = item
	return s
}

// withSynonyms names the broker settings that supply the value where it is not set, strongest first.
func (s *setting) withSynonyms(names ...string) *setting {
	s.synonyms = names
	return s
}

// defaultRows derives the broker setting that holds the default for each topic or group setting, such as log.retention.bytes
// for retention.bytes. Its name is the row's first synonym. If further synonyms follow, it has no default of its own, and
// the last of them holds that.
func defaultRows(rows []*setting) []*setting {
	var derived []*setting
	for _, original := range rows {
		if len(original.synonyms) == 0 {
			continue
		}
		s := *original
		s.name = s.synonyms[0]
		if len(s.synonyms) > 1 {
			s.defaultValue = none
		}
		derived = append(derived, &s)
	}
	return derived
}

// retentionNames, rollNames and jitterNames each list one of Kafka's settings in all its units of time, strongest first.
func retentionNames() []string {
	return []string{"log.retention.ms", "log.retention.minutes", "log.retention.hours"}
}
func rollNames() []string   { return []string{"log.roll.ms", "log.roll.hours"} }
func jitterNames() []string { return []string{"log.roll.jitter.ms", "log.roll.jitter.hours"} }

// sameMeaning lists the broker settings that say the same thing as name, itself included.
func sameMeaning(name string) []string {
	for _, names := range [][]string{retentionNames(), rollNames(), jitterNames(), {"log.dirs", "log.dir"}, {"node.id", "broker.id"}} {
		if slices.Contains(names, name) {
			return names
		}
	}
	return []string{name}
}
