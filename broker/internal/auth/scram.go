package auth

import (
	"cmp"
	"crypto/hmac"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// scramMechanism is SASL/SCRAM (RFC 5802, KIP-84) with one hash function. Its users are in the cluster's metadata.
type scramMechanism struct {
	realm *Realm
	id    image.Mechanism
}

// ScramName returns the name of a SCRAM mechanism, or "" for a number that stands for none.
func ScramName(mechanism image.Mechanism) string {
	switch mechanism {
	case image.ScramSHA256:
		return config.ScramSHA256
	case image.ScramSHA512:
		return config.ScramSHA512
	}
	return ""
}

func (m scramMechanism) Begin() Exchange { return &scramExchange{mechanism: m} }

func (m scramMechanism) hash() scram.Hash { return scram.HashOf(int8(m.id)) }

// credential returns the user's credential. An unknown user gets a decoy that no password fits, so that the exchange runs
// to its end as for a wrong password.
func (m scramMechanism) credential(user string) *image.CredentialRecord {
	users := m.realm.users.Load()
	// The decoy is made for a known user too, so that both take the same time.
	decoy := users.decoy(user, m.id)
	return cmp.Or(users.Credential(user, m.id), decoy)
}

func (m scramMechanism) checkPassword(user, password string) bool {
	credential := m.credential(user)
	salted, err := m.hash().Salted(password, credential.Salt, credential.Iterations)
	storedKey, _ := m.hash().Keys(salted)
	return err == nil && hmac.Equal(storedKey, credential.StoredKey)
}

// identity is revoked only by a deletion. A change of password revokes nothing, so that it can be rolled out to the clients.
func (m scramMechanism) identity(user string) *Identity {
	return &Identity{User: user, Revoked: func() bool { return m.realm.users.Load().Credential(user, m.id) == nil }}
}

type scramExchange struct {
	mechanism scramMechanism
	// state is nil until the client's first message has been parsed.
	state *scram.Exchange
}

func (e *scramExchange) ClaimedUser() string {
	if e.state == nil {
		return ""
	}
	return e.state.User
}

// Step answers the client's first message with a challenge, and its second with the broker's own proof.
func (e *scramExchange) Step(token []byte) ([]byte, *Identity, error) {
	if e.state == nil {
		challenge, err := e.challenge(token)
		return challenge, nil, err
	}

	// The credential is looked up again, so that a user who was deleted in between is refused.
	credential := e.mechanism.credential(e.state.User)
	proof, err := e.state.Verify(e.mechanism.hash(), token, credential.StoredKey, credential.ServerKey)
	if err != nil {
		return nil, nil, err
	}
	return proof, e.mechanism.identity(e.state.User), nil
}

func (e *scramExchange) challenge(clientFirst []byte) ([]byte, error) {
	state, err := scram.Begin(clientFirst)
	if err != nil {
		return nil, err
	}
	e.state = state

	credential := e.mechanism.credential(state.User)
	return state.Challenge(credential.Salt, credential.Iterations), nil
}
