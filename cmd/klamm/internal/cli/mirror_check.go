package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/sourcecheck"
)

// These are the exit statuses of klamm mirror check, beside 0 and the 1 of any failure.
const (
	statusLost    = 2
	statusUnknown = 3
)

// maxListedFindings bounds the table, which has the gravest findings first.
const maxListedFindings = 200

func (a *app) mirrorCheck() *cobra.Command {
	var (
		source, topics string
		options        sourcecheck.Options
	)
	cmd := &cobra.Command{
		Use:   "check --source HOST:PORT",
		Short: "Report what would not carry over from a running Kafka",
		Long: `Read a running Kafka, and report the settings, features, groups and old records that would not carry over.
It needs no Klamm, and changes nothing. The flags for TLS and logins are for the source.

The exit status is 0 if nothing would be lost, 2 if something would, 3 if nothing was found but not
everything could be read, and 1 if the check failed.`,
		Example: `  klamm mirror check --source kafka-1:9092
  klamm mirror check --source kafka-1:9093 --command-config client.properties --json`,
		Args: argCount(0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			c := &a.connection
			if c.brokers != "" || source == "" && c.commandConfig == "" && c.profile == "" {
				return usageError(cmd, errors.New("say which cluster to read with --source, such as --source kafka-1:9092"))
			}
			c.brokers = source
			if topics == "" {
				return nil
			}
			options.Topics, err = regexp.Compile("^(?:" + topics + ")$")
			if err != nil {
				return fmt.Errorf("--topics: %w", err)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&source, "source", "", "brokers of the cluster to read, as `HOST:PORT,...`")
	cmd.Flags().StringVar(&topics, "topics", "", "check only the topics whose whole names match this `REGEX`")

	a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		options.Timeout = s.config.timeout
		report, err := sourcecheck.Run(ctx, s.client, options)
		if err != nil {
			return err
		}
		return a.printSourceCheck(report)
	})
	cmd.Flag("brokers").Hidden = true
	return cmd
}

func (a *app) printSourceCheck(report *sourcecheck.Report) error {
	head := sentenceTable("Cluster %s has %s, and %s with %s.", report.ClusterID,
		plural(report.Brokers, "broker"), plural(report.Topics, "topic"), plural(report.Partitions, "partition"))
	findings := newTable("STATUS", "KIND", "NAME", "DETAIL")
	for _, f := range report.Findings {
		findings.add(f.Status, f.Kind, f.Name, f.Detail)
	}
	if err := a.print(report, head, findings.dropIfEmpty().truncate(maxListedFindings)); err != nil {
		return err
	}

	lost, unknown := report.Count(sourcecheck.Lost), report.Count(sourcecheck.Unknown)
	switch {
	case lost > 0:
		return statusError{fmt.Errorf("%s would not carry over, and %d could not be read", plural(lost, "thing"), unknown), statusLost}
	case unknown > 0:
		return statusError{fmt.Errorf("%s could not be read, so the check is not complete", plural(unknown, "thing")), statusUnknown}
	}
	a.remark("Nothing would be lost.")
	return nil
}
