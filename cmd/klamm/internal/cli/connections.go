package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/protocol/private"
)

// shownConnections is how many rows the table of connections has. --json lists them all.
const shownConnections = 200

// addConnectionFilterFlags binds the flags to filter, which is complete when the command runs.
func addConnectionFilterFlags(cmd *cobra.Command, filter *private.ConnectionFilter) {
	flags := cmd.Flags()
	flags.StringVar(&filter.User, "principal", "", "only those of the user `NAME`")
	flags.StringVar(&filter.ClientID, "client-id", "", "only those with this client `ID`")
	flags.StringVar(&filter.Address, "address", "", "only those from this `IP[:PORT]`")
	broker := flags.Int32("broker-id", 0, "only those to the broker with this `ID`")

	cmd.PreRunE = func(*cobra.Command, []string) error {
		filter.User = strings.TrimSpace(filter.User)
		if flags.Changed("broker-id") {
			filter.Broker = broker
		}
		return checkNotEmpty(cmd, "principal", "client-id", "address")
	}
}

// checkNotEmpty keeps an unset shell variable from widening a filter to everything.
func checkNotEmpty(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if f := cmd.Flag(name); f.Changed && f.Value.String() == "" {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

func (a *app) connectionsCommand() *cobra.Command {
	var filter private.ConnectionFilter
	cmd := &cobra.Command{
		Use:     "connections",
		Aliases: []string{"connection"},
		Short:   "List the clients' connections, and close them",
		Long:    "List the open connections to all brokers, most bytes first. For clients that have gone, see klamm top.",
		Example: `  klamm connections
  klamm connections --principal alice
  klamm connections close --client-id billing-7`,
		Args: argCount(0, 0),
	}
	addConnectionFilterFlags(cmd, &filter)
	cmd.AddCommand(a.closeConnectionsCommand())

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		found, err := s.listConnections(ctx, filter)
		if err != nil {
			return err
		}
		return s.print(describeConnections(found), connectionsTable(found))
	})
}

func (s *session) listConnections(ctx context.Context, filter private.ConnectionFilter) (private.Connections, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	found, err := (&private.ListConnectionsRequest{Args: private.ListConnectionsArgs{ConnectionFilter: filter}}).Send(ctx, s.client)
	s.remarkMissing(found.Missing)
	if found.Total > len(found.Connections) {
		s.remark("Of %d connections, only the %d with the most bytes are listed.", found.Total, len(found.Connections))
	}
	return found, err
}

func (a *app) closeConnectionsCommand() *cobra.Command {
	var (
		filter  private.ConnectionFilter
		confirm confirmFlags
	)
	cmd := &cobra.Command{
		Use:   "close",
		Short: "Close clients' connections",
		Long: `Close the connections that match every flag given, on all brokers. Requests in flight get no reply.

Clients connect again by themselves. To keep one out, change its ACLs or its quota.`,
		Example: `  klamm connections close --client-id billing-7
  klamm connections close --address 10.0.0.7:51234 --yes`,
		Args: argCount(0, 0),
	}
	addConnectionFilterFlags(cmd, &filter)
	confirm.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		if filter == (private.ConnectionFilter{}) {
			return errors.New("say which connections to close, with --principal, --client-id, --address or --broker-id")
		}
		if confirm.dryRun || !confirm.yes {
			goAhead, err := s.confirmClosing(ctx, filter, confirm)
			if !goAhead {
				return err
			}
		}
		return s.closeConnections(ctx, filter)
	})
}

// confirmClosing shows what would be closed. With --json, only a dry run prints that, so that there is one value on standard output.
func (s *session) confirmClosing(ctx context.Context, filter private.ConnectionFilter, confirm confirmFlags) (bool, error) {
	found, err := s.listConnections(ctx, filter)
	switch {
	case err != nil:
		return false, err
	case s.json && !confirm.dryRun:
		s.remark("This closes %s %s.", plural(found.Total, "connection"), filter)
	default:
		if err := s.print(describeConnections(found), connectionsTable(found)); err != nil {
			return false, err
		}
		if found.Total == 0 && len(found.Missing) == 0 {
			return false, nil
		}
	}
	return s.confirm(confirm)
}

func (s *session) closeConnections(ctx context.Context, filter private.ConnectionFilter) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	closed, err := (&private.CloseConnectionsRequest{Args: private.CloseConnectionsArgs{ConnectionFilter: filter}}).Send(ctx, s.client)
	if err != nil {
		return err
	}

	err = s.print(describeConnections(closed), sentenceTable("Closed %s %s.", plural(closed.Total, "connection"), filter))
	for _, m := range closed.Missing {
		if !m.Down {
			err = errors.Join(err, fmt.Errorf("the connections to broker %d may still be open: %s", m.Broker, m.Reason))
		}
	}
	return err
}

func connectionsTable(found private.Connections) *table {
	if found.Total == 0 {
		return sentenceTable("No such connection is open.")
	}
	t := newTable("BROKER", "ADDRESS", "USER", "CLIENT-ID", "LIBRARY", "LISTENER", "AGE", "IDLE", "REQUESTS", "IN", "OUT", "THROTTLED")
	for _, c := range found.Connections {
		t.add(c.Broker, c.HostPort(), c.User, c.ClientID, c.Library, c.Listener, formatMillis(c.AgeMs), formatMillis(c.IdleMs), c.Requests,
			byteSize(c.ReceivedBytes), byteSize(c.SentBytes), formatThrottled(c.ThrottledMs))
	}
	return t.truncate(shownConnections)
}

// connectionsDescription is the JSON of klamm connections. Total also counts those that are too many to list.
type connectionsDescription struct {
	Total          int                     `json:"total"`
	Connections    []connectionDescription `json:"connections"`
	MissingBrokers []int32                 `json:"missing_brokers"`
}

type connectionDescription struct {
	Broker      int32  `json:"broker"`
	Address     string `json:"address"`
	User        string `json:"user"`
	ClientID    string `json:"client_id"`
	Library     string `json:"library"`
	Listener    string `json:"listener"`
	TLS         bool   `json:"tls"`
	AgeMs       int64  `json:"age_ms"`
	IdleMs      int64  `json:"idle_ms"`
	Requests    int64  `json:"requests"`
	BytesIn     int64  `json:"bytes_in"`
	BytesOut    int64  `json:"bytes_out"`
	ThrottledMs int64  `json:"throttled_ms"`
}

func describeConnections(found private.Connections) connectionsDescription {
	d := connectionsDescription{Total: found.Total, Connections: []connectionDescription{}, MissingBrokers: missingIDs(found.Missing)}
	for _, c := range found.Connections {
		d.Connections = append(d.Connections, connectionDescription{
			Broker: c.Broker, Address: c.HostPort(), User: c.User, ClientID: c.ClientID, Library: c.Library,
			Listener: c.Listener, TLS: c.TLS, AgeMs: c.AgeMs, IdleMs: c.IdleMs,
			Requests: c.Requests, BytesIn: c.ReceivedBytes, BytesOut: c.SentBytes, ThrottledMs: c.ThrottledMs,
		})
	}
	return d
}
