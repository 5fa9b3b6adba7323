package private

import (
	"fmt"
	"net"
	"strings"
)

// ConnectionFilter picks clients' connections. Each field that is set must match. Connections between brokers never match.
type ConnectionFilter struct {
	// Broker is the ID of the broker that the connection goes to.
	Broker *int32 `json:"broker,omitzero"`
	// User is a principal. "alice" means "User:alice".
	User     string `json:"user,omitzero"`
	ClientID string `json:"client_id,omitzero"`
	// Address is an IP address, with or without a port.
	Address string `json:"address,omitzero"`
}

// String says which connections match, in words that follow "the connections".
func (f ConnectionFilter) String() string {
	var words []string
	if f.User != "" {
		words = append(words, "of "+f.User)
	}
	if f.ClientID != "" {
		words = append(words, "with the client ID "+f.ClientID)
	}
	if f.Address != "" {
		words = append(words, "from "+f.Address)
	}
	if f.Broker != nil {
		words = append(words, fmt.Sprint("to broker ", *f.Broker))
	}
	return strings.Join(words, " ")
}

// ListConnectionsArgs asks for the open connections. The broker that is asked gathers them from the whole cluster.
type ListConnectionsArgs struct{ ConnectionFilter }

func (ListConnectionsArgs) key() int16 { return 10004 }

// CloseConnectionsArgs has the connections closed, on all brokers. The filter must not be empty. The connection that carries the
// request stays open.
type CloseConnectionsArgs struct{ ConnectionFilter }

func (CloseConnectionsArgs) key() int16 { return 10005 }

// MaxConnections is the most connections that one answer lists.
const MaxConnections = 10_000

// Connections is the connections that have matched.
type Connections struct {
	// Connections has those with the most bytes, most first. Total counts the rest too.
	Connections []Connection    `json:"connections,omitzero"`
	Total       int             `json:"total,omitzero"`
	Missing     []MissingBroker `json:"missing,omitzero"`
}

// Connection is one connection of a client. Its counts are since it was opened, and its bytes are those of whole requests and replies.
type Connection struct {
	Broker int32 `json:"broker,omitzero"`
	Client
	Port     uint16 `json:"port,omitzero"`
	Listener string `json:"listener,omitzero"`
	TLS      bool   `json:"tls,omitzero"`

	AgeMs         int64 `json:"age_ms,omitzero"`
	IdleMs        int64 `json:"idle_ms,omitzero"`
	Requests      int64 `json:"requests,omitzero"`
	ReceivedBytes int64 `json:"received_bytes,omitzero"`
	SentBytes     int64 `json:"sent_bytes,omitzero"`
	ThrottledMs   int64 `json:"throttled_ms,omitzero"`
}

// HostPort returns the client's address with its port, as ConnectionFilter takes it. A user of the console has no port.
func (c Connection) HostPort() string {
	if c.Port == 0 {
		return c.Address
	}
	return net.JoinHostPort(c.Address, fmt.Sprint(c.Port))
}

// These are the requests of the APIs ListConnections and CloseConnections.
type (
	ListConnectionsRequest  = Request[ListConnectionsArgs, Connections]
	CloseConnectionsRequest = Request[CloseConnectionsArgs, Connections]
)
