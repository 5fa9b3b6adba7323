package manage

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
)

// TopicChange adds partitions to a topic and changes its settings.
type TopicChange struct {
	Topic string
	// Partitions is their new number, or 0 to leave it.
	Partitions int
	// Configs has nil for a setting that returns to its default.
	Configs map[string]*string
}

// Validate returns what the brokers would refuse, and changes nothing.
func (c TopicChange) Validate(ctx context.Context, admin *kadm.Client) error {
	if err := c.grow(ctx, admin.ValidateUpdatePartitions); err != nil {
		return err
	}
	return c.configure(ctx, admin.ValidateAlterTopicConfigs)
}

// Apply takes two requests, of which the second must not fail after the first has taken effect. So it validates the new partitions
// first, then changes the settings, and adds the partitions last.
func (c TopicChange) Apply(ctx context.Context, admin *kadm.Client) error {
	if err := c.grow(ctx, admin.ValidateUpdatePartitions); err != nil {
		return err
	}
	if err := c.configure(ctx, admin.AlterTopicConfigs); err != nil {
		return err
	}
	return c.grow(ctx, admin.UpdatePartitions)
}

func (c TopicChange) grow(ctx context.Context, call func(context.Context, int, ...string) (kadm.CreatePartitionsResponses, error)) error {
	if c.Partitions == 0 {
		return nil
	}
	grown, err := call(ctx, c.Partitions, c.Topic)
	return cmp.Or(err, Refusal(grown[c.Topic].Err, grown[c.Topic].ErrMessage))
}

func (c TopicChange) configure(
	ctx context.Context, call func(context.Context, []kadm.AlterConfig, ...string) (kadm.AlterConfigsResponses, error),
) error {
	if len(c.Configs) == 0 {
		return nil
	}
	altered, err := kadm.FirstE(call(ctx, ConfigAlterations(c.Configs), c.Topic))
	return cmp.Or(err, Refusal(altered.Err, altered.ErrMessage))
}

// ConfigAlterations builds an IncrementalAlterConfigs request, in which a nil value removes its setting.
func ConfigAlterations(configs map[string]*string) (list []kadm.AlterConfig) {
	for name, value := range configs {
		change := kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: value}
		if value == nil {
			change.Op = kadm.DeleteConfig
		}
		list = append(list, change)
	}
	return list
}
