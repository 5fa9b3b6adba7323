package private

// SessionKeys is both what a broker tells another of the console's sessions, and what it is told in return. The API that carries it,
// ExchangeSessionKeys, exists only on the peer port. It holds nothing with which a cookie could be made.
type SessionKeys struct {
	// Keys is indexed by the IDs that cookies name.
	Keys map[string]SessionKey `json:"keys,omitzero"`
}

func (SessionKeys) key() int16 { return 10020 }

// SessionKey is a key with which some broker has signed cookies. Its times are Unix milliseconds.
type SessionKey struct {
	// Public is an Ed25519 key.
	Public []byte `json:"public,omitzero"`
	// UntilMs is when the last of its sessions expires.
	UntilMs int64 `json:"until_ms,omitzero"`
	// SignedOut has the expiry of each session that has been ended early, by its ID.
	SignedOut map[string]int64 `json:"signed_out,omitzero"`
	// Revoked ends all of its sessions.
	Revoked bool `json:"revoked,omitzero"`
}
