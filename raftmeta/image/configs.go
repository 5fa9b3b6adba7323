package image

import (
	"slices"
	"strconv"
	"strings"
)

// ConfigKind is a kind of resource that has settings. The values are those of Kafka's protocol.
type ConfigKind int8

// The resources that have settings. The broker named "" holds the defaults for all brokers.
const (
	TopicConfig  ConfigKind = 2
	BrokerConfig ConfigKind = 4
	GroupConfig  ConfigKind = 32
)

// key returns a resource's key in Image.configs.
func (k ConfigKind) key(name string) string { return string(rune(k)) + name }

// Configs returns the dynamic settings of a resource, or nil if it has none.
func (m *Image) Configs(kind ConfigKind, name string) map[string]string {
	if kind == TopicConfig {
		if t := m.Topic(name); t != nil {
			return t.Configs
		}
		return nil
	}
	if r := m.configs.get(kind.key(name)); r != nil {
		return r.Configs
	}
	return nil
}

// ClusterConfigs returns the dynamic defaults for all brokers.
func (m *Image) ClusterConfigs() map[string]string { return m.Configs(BrokerConfig, "") }

// BrokerConfigs returns the dynamic settings of one broker.
func (m *Image) BrokerConfigs(id int32) map[string]string {
	return m.Configs(BrokerConfig, strconv.Itoa(int(id)))
}

// GroupConfigs returns the settings of one group.
func (m *Image) GroupConfigs(name string) map[string]string { return m.Configs(GroupConfig, name) }

// ConfiguredGroups returns the names of the groups that have settings, sorted.
func (m *Image) ConfiguredGroups() []string {
	var names []string
	for r := range m.configs.values() {
		if r.Kind == GroupConfig {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return names
}

// MinISRConfig is the setting that MinISR reads from the topic's and the cluster's settings.
const MinISRConfig = "min.insync.replicas"

// MinISR is the partition's effective min.insync.replicas. It never exceeds the number of replicas. Where nothing sets it,
// it is 2 with three or more replicas, and otherwise 1.
//
// It depends on the metadata alone. If a leader used a lower value than the controller, it would commit records while the
// controller still took the members of the ELR to be complete.
func (m *Image) MinISR(t *Topic, p *Partition) int {
	replicas := len(p.Replicas) - len(p.Adding)
	n := m.ConfiguredMinISR(t)
	if n == 0 && replicas >= 3 {
		n = 2
	}
	return max(1, min(n, replicas))
}

// ConfiguredMinISR is min.insync.replicas as set for the topic, or else for the cluster, or else in the controller's static
// settings. It is 0 if none of them sets it.
func (m *Image) ConfiguredMinISR(t *Topic) int {
	value, set := t.Configs[MinISRConfig]
	if !set {
		value, set = m.ClusterConfigs()[MinISRConfig]
	}
	if set {
		if n, err := strconv.Atoi(strings.TrimSpace(value)); err == nil {
			return n
		}
	}
	return int(m.cluster.DefaultMinISR)
}

// DefaultMinISR is the controller's static min.insync.replicas, or 0 if it has none.
func (m *Image) DefaultMinISR() int32 { return m.cluster.DefaultMinISR }
