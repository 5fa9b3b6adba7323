package schedule

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ACLRules keeps a schedule from becoming a way around the ACLs. The broker delivers with its own rights, so whoever decides
// what reaches a target must have the rights for that.
type ACLRules struct{}

// AuthorizeWrite requires Write on the topic's target, if the topic is a schedule.
func (ACLRules) AuthorizeWrite(caller auth.Caller, topic *image.Topic) error {
	return authorizeTarget(caller, config.TargetOf(topic.Configs))
}

// AuthorizeNewSetting requires Write on the target that the setting names, if it names one.
func (ACLRules) AuthorizeNewSetting(caller auth.Caller, setting, value string) error {
	return authorizeTarget(caller, config.TargetOf(map[string]string{setting: value}))
}

// AuthorizeSettingChange also requires Read on a topic that gets another target, since all its pending records then go there.
func (ACLRules) AuthorizeSettingChange(caller auth.Caller, img *image.Image, topic, setting, value string) error {
	target := config.TargetOf(map[string]string{setting: value})
	if err := authorizeTarget(caller, target); err != nil {
		return err
	}

	current := img.Topic(topic)
	unchanged := current != nil && target == config.TargetOf(current.Configs)
	if target == "" || unchanged || caller.Allows(auth.Read, auth.Topic(topic)) {
		return nil
	}
	return protocol.Errorf(kerr.TopicAuthorizationFailed, "changing %s needs Read on the schedule", config.ScheduleTarget)
}

func authorizeTarget(caller auth.Caller, target string) error {
	if target == "" || caller.Allows(auth.Write, auth.Topic(target)) {
		return nil
	}
	return protocol.Errorf(kerr.TopicAuthorizationFailed, "a schedule needs Write on the topic that %s names", config.ScheduleTarget)
}
