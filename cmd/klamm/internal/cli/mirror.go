package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/protocol/private"
)

func (a *app) mirrorCommand() *cobra.Command {
	return commandGroup("mirror", "Copy topics from Kafka or another Klamm with their offsets, and move over to the copies",
		a.mirrorCheck(),
		a.mirrorCreate(),
		a.mirrorList(),
		a.mirrorDescribe(),
		a.mirrorPause(),
		a.mirrorResume(),
		a.mirrorPromote(),
		a.mirrorFailover(),
		a.mirrorResync(),
		a.mirrorDelete(),
	)
}

// mirrorChange is the JSON that a command prints which changes a mirror.
type mirrorChange struct {
	Mirror string   `json:"mirror"`
	Action string   `json:"action"`
	DryRun bool     `json:"dry_run,omitzero"`
	Topics []string `json:"topics"`
	Notes  []string `json:"notes"`
}

func (s *session) alterMirror(ctx context.Context, args private.AlterMirrorArgs) (private.MirrorOutcome, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	return (&private.AlterMirror{Args: args}).Send(ctx, s.client)
}

// printMirrorChange prints a sentence about what was done, or the JSON.
func (s *session) printMirrorChange(args private.AlterMirrorArgs, outcome private.MirrorOutcome, format string, values ...any) error {
	if !s.json {
		s.remarkNotes(outcome.Notes)
	}
	change := mirrorChange{args.Mirror, args.Action, args.DryRun, orEmpty(outcome.Topics), orEmpty(outcome.Notes)}
	return s.print(change, sentenceTable(format, values...))
}

func (s *session) remarkNotes(notes []string) {
	for _, note := range notes {
		s.remark("Note: %s", escape(note, ""))
	}
}

func mirrorNames(ctx context.Context, s *session) (names []string, err error) {
	described, err := s.describeMirrors(ctx, "")
	for _, mirror := range described.Mirrors {
		names = append(names, mirror.Name)
	}
	return names, err
}

func (a *app) mirrorCreate() *cobra.Command {
	request := private.AlterMirrorArgs{Action: private.MirrorCreate}
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Start copying topics from another cluster",
		Args:  argCount(1, 1),
		Long: "Copy the topics that match from Kafka or another Klamm, with the same offsets, and keep following them.\n" +
			"The copies are read-only until klamm mirror promote or failover. A pattern must match a whole name.\n" +
			"For a source with TLS or a login, leave out --source, and give each broker NAME.properties in mirror.sources.dir.",
		Example: `  klamm mirror create old --source kafka-1:9092 --topics '.*' --groups '.*'
  klamm mirror create secured --topics 'orders|payments' --groups 'billing-.*' --acls`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if request.TopicPattern == "" {
				return usageError(cmd, errors.New("say which topics to copy with --topics, such as --topics '.*' for all"))
			}
			return nil
		},
	}

	cmd.Flags().StringVar(&request.Source, "source", "", "the cluster to copy, as `HOST:PORT,...` by which the brokers reach it")
	cmd.Flags().StringVar(&request.TopicPattern, "topics", "", "copy the topics that match this `REGEX`")
	cmd.Flags().StringVar(&request.GroupPattern, "groups", "", "copy the offsets of the groups that match this `REGEX`")
	cmd.Flags().BoolVar(&request.ACLs, "acls", false, "copy the ACLs on those topics and groups too")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		request.Mirror, request.Source = args[0], strings.TrimSpace(request.Source)
		outcome, err := s.alterMirror(ctx, request)
		if err != nil {
			return err
		}
		if request.GroupPattern == "" {
			outcome.Notes = append(outcome.Notes, "without --groups, no consumer's offsets are copied")
		}
		return s.printMirrorChange(request, outcome,
			"Created the mirror %s, with %s so far. klamm mirror describe %[1]s shows its progress.",
			request.Mirror, plural(len(outcome.Topics), "topic"))
	})
}

func (a *app) mirrorPause() *cobra.Command {
	return a.mirrorSwitch(private.MirrorPause, "Paused", &cobra.Command{
		Use:     "pause NAME [TOPIC...]",
		Short:   "Stop copying for now",
		Long:    "Stop copying a mirror, or some of its topics. The copies stay readable, and their lag still shows.",
		Example: "  klamm mirror pause old",
	})
}

func (a *app) mirrorResume() *cobra.Command {
	return a.mirrorSwitch(private.MirrorResume, "Resumed", &cobra.Command{
		Use:     "resume NAME [TOPIC...]",
		Short:   "Go on copying after a pause",
		Example: "  klamm mirror resume old",
	})
}

// mirrorSwitch completes a command that changes the state of a mirror's topics without asking.
func (a *app) mirrorSwitch(action, done string, cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = argCount(1, unlimited), a.completeFromCluster(mirrorNames)
	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		request := private.AlterMirrorArgs{Action: action, Mirror: args[0], Topics: args[1:]}
		outcome, err := s.alterMirror(ctx, request)
		if err != nil {
			return err
		}
		return s.printMirrorChange(request, outcome, "%s %s of the mirror %s.", done, plural(len(outcome.Topics), "topic"), request.Mirror)
	})
}

func (a *app) mirrorDelete() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete NAME",
		Short:             "Forget a mirror whose topics are all promoted",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(mirrorNames),
		Long:              "Forget a mirror whose topics are all promoted. The topics, group offsets and ACLs stay.",
		Example:           "  klamm mirror delete old",
	}
	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		request := private.AlterMirrorArgs{Action: private.MirrorDelete, Mirror: args[0]}
		outcome, err := s.alterMirror(ctx, request)
		if err != nil {
			return err
		}
		return s.printMirrorChange(request, outcome, "Deleted the mirror %s.", request.Mirror)
	})
}
