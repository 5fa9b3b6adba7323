package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	watchInterval = 2 * time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

func (a *app) topCommand() *cobra.Command {
	var (
		args  private.TopArgs
		last  time.Duration
		watch bool
	)
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the busiest topics, users and client IDs",
		Long: `Show the busiest topics, users and client IDs of the whole cluster, also those that have disconnected since.

IN and OUT are the bytes of records. Rates are averages, and the other figures sums. In the order of the rows, a request, a refusal and
a connect each count like 1 KiB.`,
		Example: `  klamm top
  klamm top --topic orders --last 30m
  klamm top --watch`,
		Args: argCount(0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if last < time.Second || last > time.Hour {
				return errors.New("--last must be from 1s to 1h, which is all that brokers remember")
			}
			args.Seconds = int32(last.Seconds())
			return errors.Join(checkPositive(cmd, "limit"), checkNotEmpty(cmd, "topic"))
		},
	}
	cmd.Flags().StringVar(&args.Topic, "topic", "", "only the `TOPIC`, and those who wrote or read it")
	cmd.Flags().DurationVar(&last, "last", time.Minute, "how far to look back, up to 1h")
	cmd.Flags().Int32Var(&args.Limit, "limit", 10, "the rows of each list, up to 1000")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show it again every two seconds, until Ctrl-C")

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		ctx, stop := interruptible(ctx)
		defer stop()
		for {
			err := s.showTop(ctx, args, watch && s.OutTerminal && !s.json)
			switch {
			case watch && ctx.Err() != nil:
				return nil
			case !watch || err != nil:
				return err
			case !retry.Sleep(ctx, nil, watchInterval):
				return nil
			}
		}
	})
}

func (s *session) showTop(ctx context.Context, args private.TopArgs, clears bool) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	top, err := (&private.TopRequest{Args: args}).Send(ctx, s.client)
	if err != nil {
		return err
	}
	if args.Topic != "" && len(top.Topics) == 0 {
		// A misspelt name must not pass for a quiet topic.
		if _, err := s.describeTopics(ctx, args.Topic); err != nil {
			return err
		}
	}

	if clears {
		_, _ = io.WriteString(s.Out, clearScreen) // The tables' write reports any error.
	}
	s.remarkMissing(top.Missing)
	return s.print(describeTop(top), topTables(top)...)
}

func (a *app) remarkMissing(missing []private.MissingBroker) {
	for _, m := range missing {
		a.remark("Broker %d is left out: %s.", m.Broker, m.Reason)
	}
}

func topTables(top private.Top) []*table {
	window := time.Duration(top.Seconds * float64(time.Second)).Round(time.Second)
	byteRate := func(bytes int64) string { return byteSize(int64(math.Ceil(top.PerSecond(bytes)))) + "/s" }
	rate := func(count int64) string { return fmt.Sprintf("%.1f/s", math.Ceil(10*top.PerSecond(count))/10) }

	topics := newTable("TOPIC", "IN", "OUT", "RECORDS-IN", "RECORDS-OUT", "REFUSALS")
	for _, t := range top.Topics {
		topics.add(t.Topic, byteRate(t.BytesIn), byteRate(t.BytesOut), rate(t.RecordsIn), rate(t.RecordsOut), t.Refusals)
	}

	headings := []any{"IN", "OUT", "REQUESTS", "CONNECTS", "REFUSALS", "THROTTLED", "ADDRESS", "LIBRARY", "TOPICS"}
	cells := func(c private.TopClient) []any {
		return []any{
			byteRate(c.BytesIn), byteRate(c.BytesOut), rate(c.Requests), c.Connections, c.Refusals, formatThrottled(c.ThrottledMs),
			c.Addresses, c.Libraries, c.Topics,
		}
	}
	users, clients := newTable(append([]any{"USER"}, headings...)...), newTable(append([]any{"CLIENT-ID", "USER"}, headings...)...)
	for _, c := range top.Users {
		users.add(append([]any{c.User}, cells(c)...)...)
	}
	for _, c := range top.Clients {
		clients.add(append([]any{c.ClientID, c.User}, cells(c)...)...)
	}

	if len(top.Topics) == 0 {
		topics = sentenceTable("No records were written or read.")
	}
	return []*table{sentenceTable("Over the last %s:", window), topics, users.dropIfEmpty(), clients.dropIfEmpty()}
}

func formatThrottled(ms int64) string {
	if ms == 0 {
		return "no"
	}
	return formatMillis(ms)
}

func formatMillis(ms int64) string {
	span := time.Duration(ms) * time.Millisecond
	if span >= 10*time.Second {
		span = span.Round(time.Second)
	}
	return span.String()
}

// topDescription is the JSON of klamm top. Its figures are sums over Seconds.
type topDescription struct {
	Seconds        float64                `json:"seconds"`
	Topics         []topTopicDescription  `json:"topics"`
	Users          []topClientDescription `json:"users"`
	Clients        []topClientDescription `json:"clients"`
	MissingBrokers []int32                `json:"missing_brokers"`
}

// flowDescription is private.Flow with its zeros.
type flowDescription struct {
	RecordsIn  int64 `json:"records_in"`
	BytesIn    int64 `json:"bytes_in"`
	RecordsOut int64 `json:"records_out"`
	BytesOut   int64 `json:"bytes_out"`
	Refusals   int64 `json:"refusals"`
}

type topTopicDescription struct {
	Topic string `json:"topic"`
	flowDescription
}

type topClientDescription struct {
	User     string  `json:"user"`
	ClientID *string `json:"client_id,omitzero"` // It is nil for a user.
	flowDescription
	Requests    int64    `json:"requests"`
	Connects    int64    `json:"connects"`
	ThrottledMs int64    `json:"throttled_ms"`
	Addresses   []string `json:"addresses"`
	Libraries   []string `json:"libraries"`
	Topics      []string `json:"topics"`
}

func describeTop(top private.Top) topDescription {
	describeClient := func(c private.TopClient, id *string) topClientDescription {
		names := func(busiest private.Busiest) []string { return append([]string{}, busiest.Names...) }
		return topClientDescription{
			User: c.User, ClientID: id, flowDescription: flowDescription(c.Flow),
			Requests: c.Requests, Connects: c.Connections, ThrottledMs: c.ThrottledMs,
			Addresses: names(c.Addresses), Libraries: names(c.Libraries), Topics: names(c.Topics),
		}
	}
	d := topDescription{
		Seconds: top.Seconds, MissingBrokers: missingIDs(top.Missing),
		Topics: []topTopicDescription{}, Users: []topClientDescription{}, Clients: []topClientDescription{},
	}
	for _, t := range top.Topics {
		d.Topics = append(d.Topics, topTopicDescription{t.Topic, flowDescription(t.Flow)})
	}
	for _, c := range top.Users {
		d.Users = append(d.Users, describeClient(c, nil))
	}
	for _, c := range top.Clients {
		d.Clients = append(d.Clients, describeClient(c, &c.ClientID))
	}
	return d
}

func missingIDs(missing []private.MissingBroker) []int32 {
	ids := []int32{}
	for _, m := range missing {
		ids = append(ids, m.Broker)
	}
	return ids
}
