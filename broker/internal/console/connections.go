package console

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/protocol/private"
)

type connectionsPage struct {
	private.Connections
	Table *table[connectionRow]
	// Filter says in words which connections the address asks for, and CloseLink is where to close them. Both may be empty.
	Filter, CloseLink string
}

// connectionRow has a connection's figures as they are shown.
type connectionRow struct{ private.Connection }

func (c connectionRow) Age() time.Duration  { return time.Duration(c.AgeMs) * time.Millisecond }
func (c connectionRow) Idle() time.Duration { return time.Duration(c.IdleMs) * time.Millisecond }
func (c connectionRow) Throttled() time.Duration {
	return time.Duration(c.ThrottledMs) * time.Millisecond
}
func (c connectionRow) Received() string { return formatBytes(c.ReceivedBytes) }
func (c connectionRow) Sent() string     { return formatBytes(c.SentBytes) }

// connectionFilter reads the parameters user, client_id, address and broker. It also returns those that are set.
func (r *pageRequest) connectionFilter() (filter private.ConnectionFilter, given url.Values, err error) {
	filter = private.ConnectionFilter{User: r.text("user"), ClientID: r.FormValue("client_id"), Address: r.text("address")}
	broker, err := r.numberParam("broker", -1)
	if broker >= 0 {
		filter.Broker = new(int32(min(broker, math.MaxInt32)))
	}
	given = url.Values{}
	for _, name := range []string{"user", "client_id", "address", "broker"} {
		if value := r.FormValue(name); value != "" {
			given.Set(name, value)
		}
	}
	return filter, given, err
}

func (r *pageRequest) listConnections(filter private.ConnectionFilter) (private.Connections, error) {
	req := &private.ListConnectionsRequest{Args: private.ListConnectionsArgs{ConnectionFilter: filter}}
	found, err := req.Send(r.Context(), r.client().SeedBrokers()[0])
	if errors.Is(err, kerr.InvalidRequest) {
		err = statusError{http.StatusBadRequest, err.Error()}
	}
	return found, err
}

// connectionsPage lists the clients' connections to all brokers, those with the most bytes first.
func (r *pageRequest) connectionsPage() (any, error) {
	filter, given, err := r.connectionFilter()
	if err != nil {
		return nil, err
	}
	var page connectionsPage
	page.Connections, err = r.listConnections(filter)
	if err != nil {
		return nil, err
	}
	if len(given) > 0 {
		page.Filter, page.CloseLink = filter.String(), "close-connections?"+given.Encode()
	}

	type row = connectionRow
	var rows []row
	for _, c := range page.Connections.Connections {
		rows = append(rows, row{c})
	}
	page.Table, err = newTable(r, rows, tableSpec[row]{
		noun: "connections",
		columns: []column[row]{
			sortedColumn("Client ID", func(c row) string { return c.ClientID + "\x00" + c.User }),
			sortedColumn("Address and library", row.HostPort),
			sortedColumn("Broker", func(c row) int32 { return c.Broker }),
			numberColumn("Age", row.Age),
			numberColumn("Idle", row.Idle),
			numberColumn("Requests", func(c row) int64 { return c.Requests }),
			numberColumn("In", func(c row) int64 { return c.ReceivedBytes }),
			numberColumn("Out", func(c row) int64 { return c.SentBytes }),
			numberColumn("Throttled", row.Throttled),
			linkColumn[row]("Close"),
		},
		search: func(c row) string {
			return strings.Join([]string{c.ClientID, c.User, c.HostPort(), c.Library, c.Listener}, " ")
		},
		unhealthy: func(c row) bool { return c.ThrottledMs > 0 },
	})
	return page, err
}

// planCloseConnections closes those that match when the user confirms, which for a client that keeps reconnecting are others by then.
func (r *pageRequest) planCloseConnections() (*change, error) {
	filter, given, err := r.connectionFilter()
	if err != nil {
		return nil, err
	}
	if len(given) == 0 {
		return nil, badField("user", "Say which connections to close: by user, client ID, address or broker.")
	}
	found, err := r.listConnections(filter)
	if err != nil {
		return nil, err
	}

	planned := &change{
		Question: "Close the connections " + filter.String() + "?", Confirm: "Close connections", Next: "connections",
		Notes:   []string{"Requests in flight get no reply. Clients connect again; to keep one out, change its ACLs or quota."},
		Columns: []string{"Broker", "Address", "User", "Client ID", "Library"},
	}
	if found.Total == 0 {
		planned.Notes = append(planned.Notes, "No such connection is open at the moment.")
	}
	for _, c := range found.Connections {
		planned.Rows = append(planned.Rows, []string{fmt.Sprint(c.Broker), c.HostPort(), c.User, c.ClientID, c.Library})
	}
	planned.apply = func() error {
		req := &private.CloseConnectionsRequest{Args: private.CloseConnectionsArgs{ConnectionFilter: filter}}
		closed, err := req.Send(r.Context(), r.client().SeedBrokers()[0])
		planned.done = fmt.Sprintf("Connections closed: %d.", closed.Total)
		if i := slices.IndexFunc(closed.Missing, func(m private.MissingBroker) bool { return !m.Down }); i >= 0 {
			return statusError{http.StatusServiceUnavailable,
				fmt.Sprintf("%s Broker %d did not answer, so its connections may still be open.", planned.done, closed.Missing[i].Broker)}
		}
		return err
	}
	return planned, nil
}
