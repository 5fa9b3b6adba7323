package config

import "github.com/klamm-mq/klamm/internal/format"

// TopicChange is a proposal to replace a topic's overrides, with what must be known about the cluster to judge it.
type TopicChange struct {
	Topic  string
	Before map[string]string // nil for a new topic
	After  map[string]string
	Level  format.Level // the cluster's finalized format level

	// These two judge the name of another topic, for the settings that give one.
	IsInternal func(topic string) bool
	CheckName  func(topic string) error
}

// ValidateTopicChange checks the rules that depend on more than the new overrides, which ValidateTopic must have accepted.
// The controller calls it for every change, and so needs to know no feature's settings. Kafka's code for a failure is
// INVALID_CONFIG.
func (b *Broker) ValidateTopicChange(change TopicChange) error {
	if err := checkScheduleTarget(change); err != nil {
		return err
	}
	if err := checkSchemaStore(change); err != nil {
		return err
	}
	if err := b.checkRemoteChange(change); err != nil {
		return err
	}
	return b.checkScheduleRemoval(change)
}
