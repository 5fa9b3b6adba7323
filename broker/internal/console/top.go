package console

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/protocol/private"
)

func trafficRoutes() []route {
	const pulse, plug = "M3 12h4l3-8 4 16 3-8h4", "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3"
	return []route{
		{path: "top", title: "Traffic", icon: pulse, page: (*pageRequest).topPage},
		{path: "connections", title: "Connections", icon: plug, page: (*pageRequest).connectionsPage},
		{path: "close-connections", title: "Close connections", under: "connections", plan: (*pageRequest).planCloseConnections},
	}
}

type topPage struct {
	private.Top
	// Topic is set if the page is about the clients of one.
	Topic   string
	Windows []topWindow

	TopicTable             *table[private.TopTopic]
	UserTable, ClientTable *table[private.TopClient]
}

// topWindow is one of the choices of how far to look back.
type topWindow struct {
	Name, Link string
	Current    bool
}

// topPage shows the busiest topics, users and client IDs. The tables keep the broker's order, the busiest first, until they are sorted.
func (r *pageRequest) topPage() (any, error) {
	seconds, err := r.numberParam("seconds", 60)
	if err != nil {
		return nil, err
	}
	if seconds > int64(time.Hour.Seconds()) {
		return nil, badField("seconds", "Brokers remember the last hour, which is 3600 seconds.")
	}
	page := &topPage{Topic: r.text("topic")}
	if page.Topic != "" {
		r.title = "Traffic of " + page.Topic
	}
	req := &private.TopRequest{Args: private.TopArgs{Seconds: int32(seconds), Topic: page.Topic}}
	page.Top, err = req.Send(r.Context(), r.client().SeedBrokers()[0])
	if err != nil {
		return nil, err
	}

	for _, minutes := range []int64{1, 5, 15, 60} {
		query := r.URL.Query()
		query.Set("seconds", fmt.Sprint(minutes*60))
		page.Windows = append(page.Windows, topWindow{fmt.Sprint(minutes, " min"), "?" + query.Encode(), minutes*60 == seconds})
	}
	return page, page.makeTables(r)
}

func (p *topPage) makeTables(r *pageRequest) (err error) {
	p.TopicTable, err = newTable(r, p.Topics, tableSpec[private.TopTopic]{
		noun: "topics", prefix: "topics_",
		columns: slices.Concat(
			[]column[private.TopTopic]{sortedColumn("Topic", func(t private.TopTopic) string { return t.Topic })},
			byteColumns(func(t private.TopTopic) private.Flow { return t.Flow }),
			[]column[private.TopTopic]{
				numberColumn("Records in", func(t private.TopTopic) int64 { return t.RecordsIn }),
				numberColumn("Records out", func(t private.TopTopic) int64 { return t.RecordsOut }),
				numberColumn("Refusals", func(t private.TopTopic) int64 { return t.Refusals }),
				linkColumn[private.TopTopic]("Clients"),
			}),
		search:    func(t private.TopTopic) string { return t.Topic },
		unhealthy: func(t private.TopTopic) bool { return t.Refusals > 0 },
	})
	if err != nil {
		return err
	}
	p.UserTable, err = newTable(r, p.Users, clientTableSpec("users", "User", func(c private.TopClient) string { return c.User }))
	if err != nil {
		return err
	}
	clientID := func(c private.TopClient) string { return c.ClientID }
	p.ClientTable, err = newTable(r, p.Clients, clientTableSpec("clients", "Client ID", clientID))
	return err
}

func byteColumns[T any](flowOf func(T) private.Flow) []column[T] {
	return []column[T]{
		numberColumn("In", func(row T) int64 { return flowOf(row).BytesIn }),
		numberColumn("Out", func(row T) int64 { return flowOf(row).BytesOut }),
	}
}

// clientTableSpec takes a client for unhealthy if it has been refused or throttled.
func clientTableSpec(noun, heading string, nameOf func(private.TopClient) string) tableSpec[private.TopClient] {
	type row = private.TopClient
	return tableSpec[row]{
		noun: noun, prefix: noun + "_",
		columns: slices.Concat([]column[row]{sortedColumn(heading, nameOf)}, byteColumns(func(c row) private.Flow { return c.Flow }),
			[]column[row]{
				numberColumn("Requests", func(c row) int64 { return c.Requests }),
				numberColumn("Connects", func(c row) int64 { return c.Connections }),
				numberColumn("Refusals", func(c row) int64 { return c.Refusals }),
				numberColumn("Throttled", func(c row) int64 { return c.ThrottledMs }),
				sortedColumn("Address and library", func(c row) string { return c.Addresses.String() }),
				sortedColumn("Topics", func(c row) string { return c.Topics.String() }),
			}),
		search: func(c row) string {
			return strings.Join(slices.Concat([]string{c.User, c.ClientID}, c.Addresses.Names, c.Libraries.Names, c.Topics.Names), " ")
		},
		unhealthy: func(c row) bool { return c.Refusals > 0 || c.ThrottledMs > 0 },
	}
}

// Rate gives a count as so many a second.
func (p *topPage) Rate(count int64) string { return formatAmount(p.PerSecond(count)) + "/s" }

// ByteRate is Rate for bytes.
func (p *topPage) ByteRate(bytes int64) string { return formatByteAmount(p.PerSecond(bytes)) + "/s" }

// Millis turns a time of the API into one for the function age.
func (*topPage) Millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

// Window is the time that the page covers.
func (p *topPage) Window() time.Duration { return time.Duration(p.Seconds * float64(time.Second)) }

// ConnectionsOf returns the address of a client's connections, or "" if it has no name to find them by.
func (*topPage) ConnectionsOf(c private.TopClient) string {
	query := url.Values{}
	for param, name := range map[string]string{"user": c.User, "client_id": c.ClientID} {
		if name != "" && name != private.Others {
			query.Set(param, name)
		}
	}
	if len(query) == 0 {
		return ""
	}
	return "connections?" + query.Encode()
}

// topCells is what the template "top-cells" gets.
type topCells struct {
	Page *topPage
	private.TopClient
}

// Cells pairs a row with its page, since a template takes only one argument.
func (p *topPage) Cells(c private.TopClient) topCells { return topCells{p, c} }
