package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

// This file has the commands that cannot be undone. Each has the broker do a dry run, shows that, and asks.

// mirrorStep is one such command.
type mirrorStep struct {
	action string
	// warning says what it would do to a number of topics, and done that it has.
	warning, done string
}

func (a *app) mirrorPromote() *cobra.Command {
	return a.mirrorStepCommand(mirrorStep{
		action: private.MirrorPromote, done: "Promoted %s. Start their producers and consumers against this cluster.",
		warning: "This stops copying %s, which have all that the source has, and opens them for writing.",
	}, &cobra.Command{
		Use:   "promote NAME [TOPIC...]",
		Short: "Make the copies writable, after checking that nothing would be lost",
		Long: "The planned cut-over: stop the source's producers and consumers, promote, and start them against this cluster.\n" +
			"It refuses unless the source answers, its ends have stood still for 10 s, the copies have reached them\n" +
			"and no transaction is open. It then copies the group offsets once more, and opens the topics for writing.",
		Example: "  klamm mirror promote old\n  klamm mirror promote old orders --dry-run",
	})
}

func (a *app) mirrorFailover() *cobra.Command {
	return a.mirrorStepCommand(mirrorStep{
		action: private.MirrorFailover, done: "Failed over %s. Restart their producers and consumers against this cluster.",
		warning: "This stops copying %s, aborts their open transactions and opens them for writing. What was not copied stays behind.",
	}, &cobra.Command{
		Use:   "failover NAME [TOPIC...]",
		Short: "Make the copies writable at once, without asking the source",
		Long: "The emergency cut-over, for a source that is lost. It checks nothing, and shows the last known lag.\n" +
			"Consumers skip no record that is here, and may read some again.",
		Example: "  klamm mirror failover old --yes",
	})
}

func (a *app) mirrorResync() *cobra.Command {
	return a.mirrorStepCommand(mirrorStep{
		action: private.MirrorResync, done: "Copying %s again.",
		warning: "This deletes the records and group offsets of %s here, which may be their only copy, and copies what the source has now.",
	}, &cobra.Command{
		Use:     "resync NAME [TOPIC...]",
		Short:   "Delete the copies of failed topics, and copy them again",
		Long:    "Delete the copies of the named topics, or of all that have failed, and copy what the source has now.",
		Example: "  klamm mirror resync old orders",
	})
}

func (a *app) mirrorStepCommand(step mirrorStep, cmd *cobra.Command) *cobra.Command {
	var flags confirmFlags
	cmd.Args, cmd.ValidArgsFunction = argCount(1, unlimited), a.completeFromCluster(mirrorNames)
	flags.addFlags(cmd)
	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		request := private.AlterMirrorArgs{Action: step.action, Mirror: args[0], Topics: args[1:], DryRun: true}
		planned, err := s.planMirrorStep(ctx, request)
		if err != nil {
			return err
		}
		if err := s.showMirrorStep(ctx, step, request, planned, flags.dryRun); err != nil {
			return err
		}
		if proceed, err := s.confirm(flags); !proceed {
			return err
		}

		request.DryRun = false
		if step.action == private.MirrorResync {
			// A topic that has failed since the question was asked must keep its records, and an empty list would mean all.
			if len(planned.Topics) == 0 {
				return s.printMirrorChange(request, planned, "No topic has failed, so nothing is copied again.")
			}
			request.Topics = planned.Topics
		}
		outcome, err := s.alterMirror(ctx, request)
		if err == nil && step.action != private.MirrorResync {
			err = s.awaitPromoted(ctx, request)
		}
		if err != nil {
			return err
		}
		outcome.Notes = slices.DeleteFunc(outcome.Notes, func(note string) bool { return !s.json && slices.Contains(planned.Notes, note) })
		return s.printMirrorChange(request, outcome, step.done, plural(len(outcome.Topics), "topic"))
	})
}

// planMirrorStep does the dry run. If the source's ends have only just moved, it gives them the time to show that they stand still.
func (s *session) planMirrorStep(ctx context.Context, request private.AlterMirrorArgs) (private.MirrorOutcome, error) {
	planned, err := s.alterMirror(ctx, request)
	if err != nil || planned.WaitMs == 0 {
		return planned, err
	}
	// The extra time is for a partition whose leader has yet to hear from the source.
	wait := time.Duration(planned.WaitMs)*time.Millisecond + 1500*time.Millisecond
	s.remark("Waiting %s to see that the source's producers have stopped.", wait.Round(time.Second))
	if !retry.Sleep(ctx, nil, wait) {
		return planned, ctx.Err()
	}

	planned, err = s.alterMirror(ctx, request)
	if err == nil && planned.WaitMs > 0 {
		err = fmt.Errorf("nothing was promoted: %s; stop the source's producers, and try again",
			strings.Join(planned.Notes[:min(3, len(planned.Notes))], "; "))
	}
	return planned, err
}

// showMirrorStep shows the topics and their lag before the question. With --json, only a dry run prints anything here.
func (s *session) showMirrorStep(
	ctx context.Context, step mirrorStep, request private.AlterMirrorArgs, planned private.MirrorOutcome, dryRun bool,
) error {
	warning := fmt.Sprintf(step.warning, plural(len(planned.Topics), "topic"))
	if s.json && dryRun {
		return s.printMirrorChange(request, planned, "%s", warning)
	}
	described, err := s.describeMirrors(ctx, request.Mirror)
	if err != nil {
		return err
	}

	topics := newTable("TOPIC", "STATE", "LAST KNOWN LAG", "SECONDS")
	for _, t := range described.Mirrors[0].Topics {
		if _, affected := slices.BinarySearch(planned.Topics, t.Name); affected {
			topics.add(t.Name, stateOfMirrored(t), lastKnownLag(t), lagSeconds(t.Seconds))
		}
	}
	if s.json {
		s.remark("%s%s", s.render(*topics.dropIfEmpty()), warning)
		return nil
	}
	s.remarkNotes(planned.Notes)
	return s.print(nil, topics.dropIfEmpty(), sentenceTable("%s", warning))
}

// lastKnownLag counts the offsets that the source had when it was last heard from, and that are not here.
func lastKnownLag(t private.MirrorTopic) string {
	var lag int64
	for _, p := range t.Partitions {
		if p.End == nil || p.SourceEnd == nil {
			return "unknown"
		}
		lag += max(0, *p.SourceEnd-*p.End)
	}
	return fmt.Sprint(lag)
}

// awaitPromoted returns once clients can write to the topics that the request was for.
func (s *session) awaitPromoted(ctx context.Context, request private.AlterMirrorArgs) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	cause := "no broker answers"
	for {
		described, err := s.describeMirrors(ctx, request.Mirror)
		if err != nil && ctx.Err() == nil {
			return err
		}
		if err == nil {
			cause = promotionObstacle(described.Mirrors[0], request.Topics)
			if cause == "" {
				return nil
			}
		}
		if !retry.Sleep(ctx, nil, pollInterval) {
			return errors.New("the promotion has begun and goes on by itself, but has not ended: " + cause)
		}
	}
}

// promotionObstacle returns "" if none of the named topics, or of all if none is named, is still being promoted.
func promotionObstacle(mirror private.Mirror, names []string) string {
	for _, t := range mirror.Topics {
		if t.State != "promoting" || len(names) > 0 && !slices.Contains(names, t.Name) {
			continue
		}
		if i := slices.IndexFunc(t.Partitions, func(p private.MirrorPartition) bool { return p.Obstacle != "" }); i >= 0 {
			return fmt.Sprintf("%s: %s", partitionID{t.Name, int32(i)}, t.Partitions[i].Obstacle)
		}
		return t.Name + " is not writable yet"
	}
	return ""
}
