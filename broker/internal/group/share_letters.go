package group

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
)

// reminderInterval is how long dead letters may wait for a partition's new leader to hear of them.
const reminderInterval = 2 * time.Second

// maybeRemind starts the reminders if a state has dead records. A new leader opens a state only when it is asked to, and the group
// may have no consumer left that would ask.
func (c *shareGroup) maybeRemind(state *shareState) {
	if c.reminder.Active() || c.shard.opts.ResumeLetters == nil || state.Dead() == 0 {
		return
	}
	if c.reminder == nil {
		c.reminder = c.shard.NewTimer(c.remind)
	}
	c.reminder.Reset(reminderInterval)
}

func (c *shareGroup) remind() {
	var keys []ShareKey
	for partition, state := range c.states {
		if state.Dead() > 0 {
			keys = append(keys, ShareKey{Group: c.id, TopicID: partition.Topic, Partition: partition.Index})
		}
	}
	if len(keys) == 0 {
		return
	}
	c.markActive(c.shard.nowMs()) // The letters would be lost if the group expired.
	c.shard.opts.ResumeLetters(keys)
	c.reminder.Reset(reminderInterval)
}

// checkNoLettersWait refuses to reset or delete any of the group's offsets while it owes letters, since only its states know of them.
func (c *shareGroup) checkNoLettersWait() error {
	var waiting int64
	for _, state := range c.states {
		waiting += state.Dead()
	}
	if waiting == 0 {
		return nil
	}
	return protocol.Errorf(kerr.PolicyViolation,
		"%d of the group's dead letters are not written yet; try again once they are, or unset its %s to give them up",
		waiting, config.DeadLetterTopic)
}

// redrives reports whether the group's offsets on a topic say how far a share group's dead letters have been redriven. They must
// not expire, or the next redrive would repeat the letters that the topic still has.
func (g *group) redrives(topic string) bool {
	shareGroup, isRedrive := strings.CutSuffix(g.id, protocol.RedriveSuffix)
	if !isRedrive {
		return false
	}
	deadLetters, _ := config.DeadLettersOf(g.shard.Image().GroupConfigs(shareGroup))
	return deadLetters == topic
}
