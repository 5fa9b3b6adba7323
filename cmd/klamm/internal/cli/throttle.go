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

	"github.com/klamm-mq/klamm/raftmeta/controller/balance"
)

const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
)

// throttle names only the partitions that move, so that others catch up at full speed after a failure.
// The rate is set first and lifted last, so it shows whether anything was left behind.
func (s *session) throttle(ctx context.Context, moves []balance.Move, rate int64) error {
	senders, receivers := map[string][]string{}, map[string][]string{}
	for _, m := range moves {
		for _, id := range m.Added() {
			receivers[m.Topic] = append(receivers[m.Topic], fmt.Sprint(m.Index, ":", id))
		}
		for _, id := range m.Replicas {
			if len(m.Added()) > 0 {
				senders[m.Topic] = append(senders[m.Topic], fmt.Sprint(m.Index, ":", id))
			}
		}
	}
	if len(receivers) == 0 {
		return nil
	}
	ctx, cancel := s.step(ctx)
	defer cancel()
	if rate == 0 {
		return s.liftThrottle(ctx)
	}
	err := s.setRate(ctx, new(cell(rate)))
	for topic := range receivers {
		if err == nil {
			err = s.setTopicConfigs(ctx, topic, map[string]*string{
				leaderReplicas: new(strings.Join(senders[topic], ",")), followerReplicas: new(strings.Join(receivers[topic], ",")),
			})
		}
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			err = nil
		}
	}
	return err
}

// setRate sets the default for all brokers, which also reaches one that is down for the moment.
func (s *session) setRate(ctx context.Context, rate *string) error {
	altered, err := kadm.FirstE(s.admin.AlterBrokerConfigs(ctx, alterations(map[string]*string{leaderRate: rate, followerRate: rate})))
	return cmp.Or(err, failure("setting", followerRate, altered.Err, altered.ErrMessage))
}

// throttleInEffect returns the rate, or "" if there is none or this user may not read it.
func (s *session) throttleInEffect(ctx context.Context) string {
	ctx, cancel := s.step(ctx)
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
	topics, err := s.admin.ListTopicsWithInternal(ctx)
	for names := range slices.Chunk(topics.Names(), 1000) {
		altered, failed := s.admin.AlterTopicConfigs(ctx, alterations(map[string]*string{leaderReplicas: nil, followerReplicas: nil}), names...)
		err = cmp.Or(err, failed)
		for _, t := range altered {
			if !errors.Is(t.Err, kerr.UnknownTopicOrPartition) {
				err = cmp.Or(err, failure("topic", t.Name, t.Err, t.ErrMessage))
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
