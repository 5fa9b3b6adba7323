package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// defaultBroker stands in place of a broker's ID for the live settings that all brokers share.
const defaultBroker = "default"

func (a *app) brokerCommand() *cobra.Command {
	return commandGroup("broker", "Inspect and change brokers' settings and log levels",
		a.brokerDescribe(), a.brokerAlter(), a.brokerLogLevel())
}

func brokerIDsAndDefault(ctx context.Context, s *session) ([]string, error) {
	ids, err := brokerIDs(ctx, s)
	return append(ids, defaultBroker), err
}

// configTarget is a resource of the config APIs, and the broker to ask about it.
type configTarget struct {
	kind kmsg.ConfigResourceType
	name string // It is a broker's ID, or empty for the cluster's default.
	via  int32
	// down is set if the named broker does not run. Another then stands in, which can change its settings but not describe them.
	down bool
}

func (t configTarget) String() string {
	if t.name == "" {
		return "the default for all brokers"
	}
	return "broker " + t.name
}

// brokerTargets reads arguments that are IDs or "default".
func (c clusterInfo) brokerTargets(kind kmsg.ConfigResourceType, args []string) (targets []configTarget, err error) {
	running := c.runningBrokers()
	if len(running) == 0 {
		return nil, errors.New("no broker is serving; see klamm cluster status")
	}
	for _, arg := range args {
		if kind == kmsg.ConfigResourceTypeBroker && normalize(arg) == defaultBroker {
			targets = append(targets, configTarget{kind: kind, via: running[0]})
			continue
		}
		ids, err := parseIDs(arg)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			target := configTarget{kind: kind, name: formatCell(id), via: id}
			if c.broker(id) == nil {
				return nil, noSuchBroker(id)
			}
			if !slices.Contains(running, id) {
				target.via, target.down = running[0], true
			}
			targets = append(targets, target)
		}
	}
	return targets, nil
}

func (c clusterInfo) runningBrokers() (ids []int32) {
	for _, b := range c.brokers {
		if !b.IsFenced {
			ids = append(ids, b.NodeID)
		}
	}
	return ids
}

// brokerSetting is a broker's setting in effect. Value is null for a secret, and for a setting that has none.
type brokerSetting struct {
	Name   string  `json:"name"`
	Value  *string `json:"value"`
	Source string  `json:"source"` // It is "broker" or "cluster" for a live change, and otherwise "start" or "default".
	Live   bool    `json:"live"`   // It says whether the setting can change on a running broker.
	Secret bool    `json:"secret"`
}

func (a *app) brokerDescribe() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:               "describe BROKER",
		Short:             "Show a broker's settings, or the default for all brokers",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(brokerIDsAndDefault),
		Long: `Show the settings of a BROKER, which is an ID, or "default" for the live settings that all brokers share.
The source of a value is, strongest first: broker or cluster for a live change, start for a flag, variable or file, or default.`,
		Example: "  klamm broker describe 1\n  klamm broker describe 1 --all\n  klamm broker describe default",
	}

	cmd.Flags().BoolVar(&all, "all", false, "include the settings that nobody has set")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		cluster, err := s.describeCluster(ctx)
		if err != nil {
			return err
		}
		targets, err := cluster.brokerTargets(kmsg.ConfigResourceTypeBroker, args)
		if err != nil {
			return err
		}
		if len(targets) > 1 {
			return usageError(cmd, errors.New("name one broker"))
		}
		settings, err := s.describeConfigs(ctx, targets[0])
		if err != nil {
			return err
		}

		settings = slices.DeleteFunc(settings, func(c brokerSetting) bool { return !all && c.Source == "default" })
		rows := newTable("SETTING", "SOURCE", "LIVE", "VALUE")
		for _, c := range settings {
			value, live := stringOrEmpty(c.Value), "no"
			if c.Secret {
				value = "(hidden)"
			}
			if c.Live {
				live = "yes"
			}
			rows.add(c.Name, c.Source, live, value)
		}
		return a.print(orEmpty(settings), rows)
	})
}

// describeConfigs returns the target's settings in the order of their names.
func (s *session) describeConfigs(ctx context.Context, target configTarget) (settings []brokerSetting, err error) {
	if target.down {
		return nil, fmt.Errorf("%s is down, and no other can answer for it", target)
	}
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: target.kind, ResourceName: target.name}}
	resp, err := req.RequestWith(ctx, s.client.Broker(int(target.via)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", target, err)
	}

	for _, resource := range resp.Resources {
		if err := responseError(resource.ErrorCode, resource.ErrorMessage); err != nil {
			return nil, fmt.Errorf("%s: %w", target, err)
		}
		for _, c := range resource.Configs {
			settings = append(settings, brokerSetting{c.Name, c.Value, brokerSource(c.Source), !c.ReadOnly, c.IsSensitive})
		}
	}
	slices.SortFunc(settings, func(a, b brokerSetting) int { return strings.Compare(a.Name, b.Name) })
	return settings, nil
}

func brokerSource(source kmsg.ConfigSource) string {
	switch source {
	case kmsg.ConfigSourceDynamicDefaultBrokerConfig:
		return "cluster"
	case kmsg.ConfigSourceStaticBrokerConfig:
		return "start"
	case kmsg.ConfigSourceDefaultConfig:
		return "default"
	}
	return "broker"
}

func (a *app) brokerAlter() *cobra.Command {
	var set, unset []string
	cmd := &cobra.Command{
		Use:               "alter BROKER...",
		Short:             "Change brokers' live settings, or the default for all brokers",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(brokerIDsAndDefault),
		Long: `Change live settings of a BROKER, which is an ID, or "default" for all brokers. A broker's own value wins.
The change is kept in the cluster's metadata, so it outlives a restart, and a broker that is down gets it when it returns.`,
		Example: `  klamm broker alter default --set log.retention.ms=86400000
  klamm broker alter 1 2 --set log.retention.ms=3600000
  klamm broker alter 1 --unset log.retention.ms`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if len(set) == 0 && len(unset) == 0 {
				return usageError(cmd, errors.New("say what to change, with --set or --unset"))
			}
			return nil
		},
	}

	cmd.Flags().StringArrayVarP(&set, "set", "c", nil, "a live setting, as `KEY=VALUE`; repeatable")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "remove the live value of the setting `KEY`; repeatable")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		configs, err := parseConfigChanges(set, unset)
		if err != nil {
			return err
		}
		cluster, err := s.describeCluster(ctx)
		if err != nil {
			return err
		}
		targets, err := cluster.brokerTargets(kmsg.ConfigResourceTypeBroker, unique(args))
		if err != nil {
			return err
		}

		var results outcomes
		for _, target := range targets {
			name := cmp.Or(target.name, defaultBroker)
			if err := s.alterConfigs(ctx, target, configs); err != nil {
				results.failed(name, err)
			} else {
				results.done(name, "altered", "Altered %s.", target)
			}
		}
		return s.report(ctx, &results)
	})
}

// alterConfigs makes all the changes or none. A nil value removes its setting.
func (s *session) alterConfigs(ctx context.Context, target configTarget, configs map[string]*string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: target.kind, ResourceName: target.name}
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: configs[name]}
		if change.Value == nil {
			change.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		resource.Configs = append(resource.Configs, change)
	}

	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, resource)
	resp, err := req.RequestWith(ctx, s.client.Broker(int(target.via)))
	if err != nil {
		return fmt.Errorf("%s: %w", target, err)
	}
	for _, result := range resp.Resources {
		if err := responseError(result.ErrorCode, result.ErrorMessage); err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
	}
	return nil
}
