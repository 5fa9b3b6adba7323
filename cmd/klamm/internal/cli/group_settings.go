package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (a *app) groupAlter() *cobra.Command {
	var set, unset []string
	cmd := &cobra.Command{
		Use:               "alter GROUP...",
		Short:             "Change groups' settings",
		Args:              argCount(1, unlimited),
		ValidArgsFunction: a.completeFromCluster(groupNames),
		Long:              "Change groups' settings, which klamm group describe shows. A name can have settings before it has a group.",
		Example: `  klamm group alter workers --set share.retry.backoff.ms=1000
  klamm group alter billing --unset consumer.session.timeout.ms`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if len(set) == 0 && len(unset) == 0 {
				return usageError(cmd, errors.New("say what to change, with --set or --unset"))
			}
			return nil
		},
	}

	cmd.Flags().StringArrayVarP(&set, "set", "c", nil, "a group setting, as `KEY=VALUE`; repeatable")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "return the setting `KEY` to its default; repeatable")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, names []string) error {
		configs, err := parseConfigChanges(set, unset)
		if err != nil {
			return err
		}
		var results outcomes
		for _, name := range unique(names) {
			if err := s.alterGroup(ctx, name, configs); err != nil {
				results.failed(name, err)
				continue
			}
			results.done(name, "altered", "Altered group %s.", name)
			// A remark is not worth the wait for a coordinator, which would leave no time for the other groups.
			if g, err := s.findGroupOnce(ctx, name); errors.Is(err, kerr.GroupIDNotFound) {
				s.remark("There is no group %q yet; it will have these settings.", name)
			} else if g.Type == shareGroup {
				s.remarkOnDeadLetters(ctx, g)
			}
		}
		return s.report(ctx, &results)
	})
}

// alterGroup sets a group's settings, and removes those whose value is nil.
func (s *session) alterGroup(ctx context.Context, name string, configs map[string]*string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: name}
	for key, value := range configs {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: value}
		if value == nil {
			change.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		resource.Configs = append(resource.Configs, change)
	}
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	for _, result := range resp.Resources {
		err = resourceError("group", name, kerr.ErrorForCode(result.ErrorCode), stringOrEmpty(result.ErrorMessage))
	}
	return err
}

// groupSettings returns the settings that a group sets itself, or with all also those that it inherits and that apply to its type.
func (s *session) groupSettings(ctx context.Context, g *group, all bool) ([]setting, error) {
	req := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: g.Name},
	}}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}

	settings := []setting{}
	for _, result := range resp.Resources {
		if result.ErrorCode != 0 {
			return nil, resourceError("group", g.Name, kerr.ErrorForCode(result.ErrorCode), stringOrEmpty(result.ErrorMessage))
		}
		for _, c := range result.Configs {
			source := "broker"
			switch c.Source {
			case kmsg.ConfigSourceGroupConfig:
				source = "group"
			case kmsg.ConfigSourceDefaultConfig:
				source = "default"
			}
			applies := strings.HasPrefix(c.Name, g.Type+".") || g.Type == shareGroup && strings.HasPrefix(c.Name, "errors.")
			if source == "group" || all && applies {
				settings = append(settings, setting{c.Name, stringOrEmpty(c.Value), source})
			}
		}
	}
	slices.SortFunc(settings, func(a, b setting) int { return strings.Compare(a.Name, b.Name) })
	return settings, nil
}
