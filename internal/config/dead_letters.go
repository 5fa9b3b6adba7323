package config

import (
	"errors"
	"fmt"
	"strings"
)

// The settings of dead-letter topics (KIP-1191) that other packages have to name.
const (
	DeadLetterTopic  = "errors.deadletterqueue.topic.name"         // of a group
	DeadLetterCopy   = "errors.deadletterqueue.copy.record.enable" // of a group
	DeadLetterEnable = "errors.deadletterqueue.group.enable"       // of a topic
	DeadLetterPrefix = "errors.deadletterqueue.topic.name.prefix"  // of a broker
)

// notInternal refuses the names that Kafka keeps for its own topics.
func notInternal() bounds {
	return bounds{text: "no leading __", check: func(value string) error {
		if strings.HasPrefix(value, "__") {
			return errors.New("must not begin with __, which marks internal topics")
		}
		return nil
	}}
}

// DeadLettersOf returns what a group's overrides, which need not be valid, say about dead letters.
func DeadLettersOf(overrides map[string]string) (topic string, copies bool) {
	return strings.TrimSpace(overrides[DeadLetterTopic]), isTrue(overrides[DeadLetterCopy])
}

func isTrue(value string) bool { return strings.EqualFold(strings.TrimSpace(value), "true") }

// asksForDeadLetters reports whether a setting of a group or topic turns them on. The first release knows these settings, and
// accepts them as long as they are off.
func asksForDeadLetters(name, value string) bool {
	topic, copies := DeadLettersOf(map[string]string{name: value})
	return topic != "" || copies || name == DeadLetterEnable && isTrue(value)
}

// CheckDeadLetterName says why no topic of that name may take dead letters, or returns nil.
func (b *Broker) CheckDeadLetterName(name string) error {
	if !strings.HasPrefix(name, b.DeadLetterTopicPrefix) {
		return fmt.Errorf("the dead-letter topic %s does not begin with %q (%s)", name, b.DeadLetterTopicPrefix, DeadLetterPrefix)
	}
	return nil
}

// CheckDeadLetterTopic says why a topic with these settings cannot take a group's dead letters, or returns nil.
func (g *Group) CheckDeadLetterTopic(t *Topic) error {
	switch {
	case !t.DeadLetterEnable:
		return fmt.Errorf("the dead-letter topic %s needs %s=true", g.DeadLetterTopic, DeadLetterEnable)
	case t.ScheduleTarget != "":
		return fmt.Errorf("the dead-letter topic %s is a schedule", g.DeadLetterTopic)
	case t.ValidatesSchemas():
		return fmt.Errorf("the dead-letter topic %s validates schemas, which letters cannot be held to", g.DeadLetterTopic)
	case t.Compact && !g.DeadLetterCopy:
		return fmt.Errorf("the dead-letter topic %s is compacted, and letters have no key without %s", g.DeadLetterTopic, DeadLetterCopy)
	}
	return nil
}
