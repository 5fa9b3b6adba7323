package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/admin/auditlog"
	"github.com/klamm-mq/klamm/internal/ocsf"
)

// shownRemarkRunes is how much of an event's details the table has. --json has them all.
const shownRemarkRunes = 160

func (a *app) auditCommand() *cobra.Command {
	var (
		filter       auditlog.Filter
		since, until string
		count        int
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who logged in, what was refused and what was changed",
		Long:  "Show the latest events of the audit log that match every flag given, oldest first. It needs Read on the topic __audit_log.",
		Example: `  klamm audit --resource orders
  klamm audit --principal alice --since 7d
  klamm audit --type denied --since 2026-03-01 --until 2026-03-02 --json`,
		Args: argCount(0, 0),
	}
	flags := cmd.Flags()
	flags.StringVar(&filter.User, "principal", "", "only the events of the user `NAME`")
	flags.StringVar(&filter.Resource, "resource", "", "only those about the topic, group, user or other resource with this `NAME`")
	flags.StringVar(&filter.Type, "type", "", "only those of this `TYPE`: "+strings.Join(auditlog.Types(), ", "))
	flags.StringVar(&since, "since", "", "only those from this `TIME` on, such as 15m, 7d or 2026-03-01T12:00:00Z")
	flags.StringVar(&until, "until", "", "only those before this `TIME`")
	flags.IntVarP(&count, "count", "n", 200, "show at most `N` events")

	cmd.PreRunE = func(*cobra.Command, []string) error {
		filter.User, filter.Type = strings.TrimSpace(filter.User), normalize(filter.Type)
		err := errors.Join(checkNotEmpty(cmd, "principal", "resource", "type", "since", "until"), checkPositive(cmd, "count"))
		return errors.Join(err, filter.SetTimes(since, until, time.Now()), filter.Validate())
	}
	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		entries, err := s.readAudit(ctx, filter, count)
		if err != nil {
			return err
		}
		events := []ocsf.Event{}
		for _, entry := range entries {
			events = append(events, entry.Event)
		}
		return s.print(events, auditTable(entries))
	})
}

// readAudit returns the last count events that match, oldest first.
func (s *session) readAudit(ctx context.Context, filter auditlog.Filter, count int) ([]auditlog.Entry, error) {
	openCtx, cancel := s.withTimeout(ctx)
	defer cancel()
	reader, err := auditlog.Open(openCtx, s.client, filter)
	if err != nil {
		return nil, err
	}

	// One more than is shown tells whether there are earlier ones.
	var entries []auditlog.Entry
	for !reader.Done() && len(entries) <= count {
		stepCtx, cancel := s.withTimeout(ctx)
		more, err := reader.Next(stepCtx, max(1, count-len(entries)))
		cancel()
		if err != nil {
			return nil, err
		}
		entries = append(entries, more...)
	}
	if len(entries) > count {
		entries = entries[:count]
		s.remark("Earlier events match too. Raise --count to see them.")
	}
	slices.Reverse(entries)
	return entries, nil
}

func auditTable(entries []auditlog.Entry) *table {
	if len(entries) == 0 {
		return sentenceTable("No event matches.")
	}
	t := newTable("TIME", "USER", "ADDRESS", "ACTION", "RESOURCE", "OUTCOME", "COUNT", "DETAILS")
	for _, e := range entries {
		remarks := []rune(e.Remarks())
		if len(remarks) > shownRemarkRunes {
			remarks = append(remarks[:shownRemarkRunes], '…')
		}
		t.add(e.When(), e.Actor.User.Name, e.Source.IP, e.Action(), e.Concerns(), e.Outcome(), e.Count, string(remarks))
	}
	return t
}
