package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

// These are the settings of Kafka's replication quotas (KIP-73). The rates belong to brokers, and the lists of replicas to topics.
const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
)

// throttle limits the copying for the moves to rate bytes a second, or lifts the limit if rate is 0. It names only the replicas that
// take part, so that others catch up at full speed after a failure.
//
// The rate is set first and lifted last, so its presence shows that an earlier run has left something behind.
func (s *session) throttle(ctx context.Context, moves []balance.Move, rate int64) error {
	// These hold "partition:broker" by topic. Any old replica may come to lead, and so to send.
	senders, receivers := map[string][]string{}, map[string][]string{}
	for _, m := range moves {
		if len(m.Added()) == 0 {
			continue
		}
		for _, id := range m.Added() {
			receivers[m.Topic] = append(receivers[m.Topic], fmt.Sprint(m.Index, ":", id))
		}
		for _, id := range m.Replicas {
			senders[m.Topic] = append(senders[m.Topic], fmt.Sprint(m.Index, ":", id))
		}
	}

	if len(receivers) == 0 {
		return nil
	}
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	if rate == 0 {
		return s.liftThrottle(ctx)
	}
	if err := s.setRate(ctx, new(formatCell(rate))); err != nil {
		return err
	}

	for topic := range receivers {
		err := s.alterTopic(ctx, topic, 0, map[string]*string{
			leaderReplicas:   new(strings.Join(senders[topic], ",")),
			followerReplicas: new(strings.Join(receivers[topic], ",")),
		})
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return err
		}
	}
	return nil
}

// setRate sets the default for all brokers, which also reaches one that is down for the moment. A nil rate removes it.
func (s *session) setRate(ctx context.Context, rate *string) error {
	altered, err := kadm.FirstE(
		s.admin.AlterBrokerConfigs(ctx, manage.ConfigAlterations(map[string]*string{leaderRate: rate, followerRate: rate})))
	return cmp.Or(err, resourceError("setting", followerRate, altered.Err, altered.ErrMessage))
}

// throttleInEffect returns the rate, or "" if there is none or this user may not read it.
func (s *session) throttleInEffect(ctx context.Context) string {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	defaults, _ := kadm.FirstE(s.admin.DescribeBrokerConfigs(ctx))
	for _, c := range defaults.Configs {
		if c.Key == followerRate && c.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig {
			return c.MaybeValue()
		}
	}
	return ""
}

// liftThrottle clears every topic, and so also what a run that was killed has left. For a topic that has no
// throttle it changes nothing.
func (s *session) liftThrottle(ctx context.Context) error {
	const topicsPerRequest = 1000
	removals := manage.ConfigAlterations(map[string]*string{leaderReplicas: nil, followerReplicas: nil})

	topics, err := s.admin.ListTopicsWithInternal(ctx)
	for names := range slices.Chunk(topics.Names(), topicsPerRequest) {
		altered, requestErr := s.admin.AlterTopicConfigs(ctx, removals, names...)
		err = cmp.Or(err, requestErr)
		for _, t := range altered {
			if !errors.Is(t.Err, kerr.UnknownTopicOrPartition) {
				err = cmp.Or(err, resourceError("topic", t.Name, t.Err, t.ErrMessage))
			}
		}
	}
	if err == nil {
		err = s.setRate(ctx, nil)
	}
	if err != nil {
		return fmt.Errorf("the throttle could not be lifted: %w", err)
	}
	return nil
}
