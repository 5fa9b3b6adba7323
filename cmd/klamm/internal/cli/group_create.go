package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const offsetResetSetting = "share.auto.offset.reset"

func (a *app) groupCreate() *cobra.Command {
	var (
		share, ifNotExists bool
		from               string
		settings           []string
	)
	cmd := &cobra.Command{
		Use:               "create GROUP --share",
		Short:             "Create a share group",
		Args:              argCount(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Create a share group, so that its name is taken and its settings are in place before its first consumer comes.\n" +
			"A consumer group needs no creating; klamm group reset gives a new one its offsets.",
		Example: `  klamm group create workers --share --from start
  klamm group create workers --share --set errors.deadletterqueue.topic.name=dlq.jobs --if-not-exists`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !share {
				return usageError(cmd, errors.New("add --share; a consumer group comes with its first consumer, or with a reset"))
			}
			return nil
		},
	}

	cmd.Flags().BoolVar(&share, "share", false, "it is a share group, which reads topics as queues")
	cmd.Flags().StringVar(&from, "from", "", "begin each topic at its `start` or at its end (default: end)")
	cmd.Flags().StringArrayVarP(&settings, "set", "c", nil, "a group setting, as `KEY=VALUE`; repeatable")
	cmd.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "leave a share group that exists as it is, and succeed")
	completeFlag(cmd, "from", "start", "end")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		configs, err := parseConfigs(settings)
		if err == nil && cmd.Flags().Changed("from") {
			err = setOffsetReset(configs, from)
		}
		if err != nil {
			return err
		}

		var results outcomes
		name := args[0]
		switch g, err := s.findGroup(ctx, name); {
		case errors.Is(err, kerr.GroupIDNotFound):
			if err := s.createShareGroup(ctx, name, configs); err != nil {
				return err
			}
			results.done(name, "created", "Created share group %s.", name)
		case err != nil:
			return err
		case g.Type != shareGroup:
			return fmt.Errorf("%q is the name of a %s group; choose another, or delete that group", name, g.Type)
		case ifNotExists:
			results.done(name, "exists", "Share group %s exists already.", name)
		default:
			return fmt.Errorf("share group %q exists already; add --if-not-exists to accept that", name)
		}
		return s.report(ctx, &results)
	})
}

// setOffsetReset adds the setting that --from stands for.
func setOffsetReset(configs map[string]*string, from string) error {
	value := map[string]string{"start": "earliest", "earliest": "earliest", "end": "latest", "latest": "latest"}[normalize(from)]
	switch {
	case value == "":
		return fmt.Errorf("--from %q: want start or end; klamm group reset --share begins a topic at any other position", from)
	case configs[offsetResetSetting] != nil:
		return fmt.Errorf("--from and --set %s say the same; give one of them", offsetResetSetting)
	}
	configs[offsetResetSetting] = &value
	return nil
}

// createShareGroup stores the settings first, so that a wrong one leaves no group behind. Setting no offsets then creates the group.
func (s *session) createShareGroup(ctx context.Context, name string, configs map[string]*string) error {
	if len(configs) > 0 {
		if err := s.alterGroup(ctx, name, configs); err != nil {
			return err
		}
	}
	resp, err := (&kmsg.AlterShareGroupOffsetsRequest{GroupID: name}).RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	if resp.ErrorCode != 0 {
		return resourceError("group", name, kerr.ErrorForCode(resp.ErrorCode), stringOrEmpty(resp.ErrorMessage))
	}
	if g, err := s.findGroup(ctx, name); err == nil {
		s.remarkOnDeadLetters(ctx, g)
	}
	return nil
}
