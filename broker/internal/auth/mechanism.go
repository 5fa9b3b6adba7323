package auth

import "time"

// Mechanism is one SASL mechanism of one listener. It is safe for concurrent use.
type Mechanism interface {
	// Begin starts one attempt to log in.
	Begin() Exchange
}

// Exchange is the broker's side of one attempt to log in. It is not used again after an error or an identity.
type Exchange interface {
	// Step answers one token of the client, which is valid only during the call. The identity is nil for as long as more
	// tokens are needed.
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
	// Lifetime is how much longer the credential is valid, or 0 if a login outlasts it.
	Lifetime time.Duration
}

// A refusal is an error of Step that has one text for the client, and a cause for the log. Of any other error, both learn only
// that the name or the password was wrong.
type refusal struct {
	told  string
	cause error
}

func (r *refusal) Error() string { return r.cause.Error() }

// passwordChecker is a Mechanism that can also verify a bare password, as HTTP's basic authentication sends it.
type passwordChecker interface {
	checkPassword(user, password string) bool
}
