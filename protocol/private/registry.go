package private

import "net/netip"

// RegistryArgs is a call of the schema registry's REST API, which a broker passes on to the registry's leader. Only brokers may send it.
type RegistryArgs struct {
	Method string `json:"method"`
	// Target is the path and the query, still escaped.
	Target []byte `json:"target"`
	Body   []byte `json:"body,omitzero"`

	// Principal and Host are the caller's, whose rights the leader checks. With ByBroker it checks none.
	Principal string     `json:"principal,omitzero"`
	Host      netip.Addr `json:"host,omitzero"`
	ByBroker  bool       `json:"by_broker,omitzero"`
}

func (RegistryArgs) key() int16 { return 10030 }

// RegistryReply is the HTTP response to a call.
type RegistryReply struct {
	Status int    `json:"status"`
	Body   []byte `json:"body,omitzero"`
}

// RegistryRequest is the request of the API Registry.
type RegistryRequest = Request[RegistryArgs, RegistryReply]
