package auth

// Mechanism is one SASL mechanism of one listener. It is safe for concurrent use.
type Mechanism interface {
	// Begin starts one attempt to log in.
	Begin() Exchange
}

// Exchange is the broker's side of one attempt to log in. It is not used again after an error or an identity.
type Exchange interface {
	// Step answers one token of the client, which is valid only during the call. The identity is nil for as long as more
	// tokens are needed. The client is told of an error only that the login has failed.
	Step(token []byte) (reply []byte, identity *Identity, err error)
	// ClaimedUser returns the name that the client has given so far, which is good only for the log.
	ClaimedUser() string
}

// Identity is what a successful exchange has proved.
type Identity struct {
	User string
	// Revoked reports whether the credential that was used has been deleted since. It is nil for a credential that lasts
	// as long as the process. Any goroutine may call it.
	Revoked func() bool
}

// passwordChecker is a Mechanism that can also verify a bare password, as HTTP's basic authentication sends it.
type passwordChecker interface {
	checkPassword(user, password string) bool
}
