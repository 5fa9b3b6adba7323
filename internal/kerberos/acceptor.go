package kerberos

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/asn1tools"
	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana"
	"github.com/jcmturner/gokrb5/v8/iana/asnAppTag"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/iana/msgtype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

const (
	// maxTokenBytes is above the 48,000 bytes that Windows allows a ticket with all its groups.
	maxTokenBytes = 64 << 10
	// clockSkew is how far clocks may differ. It is the default of every Kerberos.
	clockSkew = 5 * time.Minute
	// minCipherBytes is a confounder and the longest checksum. The library panics on some shorter ciphertexts.
	minCipherBytes = 16 + 24
)

var errMalformed = errors.New("the message is not a Kerberos 5 request")

// Acceptor is the broker's side, for one principal. It is safe for concurrent use.
type Acceptor struct {
	principal  Principal
	readKeytab func() ([]byte, error)
	now        func() time.Time
	replays    *ReplayCache
	// keys is the last keytab that could be used.
	keys atomic.Pointer[keytab.Keytab]
}

// NewAcceptor fails unless the keytab has a key for the principal. Acceptors that may have the same keys must share one ReplayCache.
func NewAcceptor(principal string, readKeytab func() ([]byte, error), now func() time.Time, replays *ReplayCache) (*Acceptor, error) {
	content, err := readKeytab()
	if err != nil {
		return nil, err
	}
	keys, own, err := parseKeytab(content, ParsePrincipal(principal))
	if err != nil {
		return nil, err
	}
	a := &Acceptor{principal: own, readKeytab: readKeytab, now: now, replays: replays}
	a.keys.Store(keys)
	return a, nil
}

// Principal returns the broker's own principal, with its realm.
func (a *Acceptor) Principal() Principal { return a.principal }

// currentKeys reads the keytab for each ticket, so that keys change without a restart. If the file cannot be used, as in the middle
// of being replaced, it returns the earlier keys beside the error.
func (a *Acceptor) currentKeys() (*keytab.Keytab, error) {
	content, err := a.readKeytab()
	if err != nil {
		return a.keys.Load(), err
	}
	keys, _, err := parseKeytab(content, a.principal)
	if err != nil {
		return a.keys.Load(), err
	}
	a.keys.Store(keys)
	return keys, nil
}

// decrypt opens a ticket. Each key of the right type is tried, since Active Directory's version numbers often differ from a keytab's.
func (a *Acceptor) decrypt(ticket *messages.Ticket) error {
	keys, keytabErr := a.currentKeys()
	for _, entry := range keys.Entries {
		if entry.Key.KeyType == ticket.EncPart.EType && ticket.Decrypt(entry.Key) == nil {
			return nil
		}
	}

	err := fmt.Errorf("no AES key of %s opens the ticket, which is for %.200q with key version %d and encryption type %d",
		a.principal, Principal{ticket.SName.NameString, ticket.Realm}, ticket.EncPart.KVNO, ticket.EncPart.EType)
	if keytabErr != nil {
		return fmt.Errorf("%w; the keytab cannot be read again: %w", err, keytabErr)
	}
	return err
}

// Exchange is one attempt to log in. It is not used again after an error, or once it is done.
type Exchange struct {
	acceptor *Acceptor
	client   Principal
	state    exchangeState
	// key signs the last two messages. Sequence is the number of the broker's.
	key      types.EncryptionKey
	sequence int64
}

type exchangeState int8

const (
	wantsTicket exchangeState = iota
	// wantsAcknowledgement follows the broker's proof of its own identity, which the client answers with an empty message.
	wantsAcknowledgement
	wantsLayer
)

// Begin starts one attempt to log in.
func (a *Acceptor) Begin() *Exchange { return &Exchange{acceptor: a} }

// Client returns the name in the ticket, once that has been opened. It is proved only when the exchange is done.
func (e *Exchange) Client() Principal { return e.client }

// Step answers one message of the client.
func (e *Exchange) Step(message []byte) (reply []byte, done bool, err error) {
	// Anyone can send these bytes, and the library's parsers index without checking in places. One that has been missed here must
	// cost a login and not the broker.
	defer func() {
		if recover() != nil {
			reply, done, err = nil, false, errMalformed
		}
	}()
	return e.step(message)
}

func (e *Exchange) step(message []byte) (reply []byte, done bool, err error) {
	if len(message) > maxTokenBytes {
		return nil, false, fmt.Errorf("the ticket has %d bytes, and the limit is %d", len(message), maxTokenBytes)
	}

	switch e.state {
	case wantsLayer:
		err := checkNoLayer(message, e.key, false)
		return nil, err == nil, err
	case wantsTicket:
		req, err := e.verify(message)
		if err != nil {
			return nil, false, err
		}
		if wantsMutual(req) {
			e.state = wantsAcknowledgement
			reply, err = proveIdentity(req)
			return reply, false, err
		}
	}
	e.state = wantsLayer
	reply, err = wrapNoLayer(e.key, e.sequence, true)
	return reply, false, err
}

// verify makes the checks of RFC 4120, section 3.2.3. The library's own would read the system's clock, and not compare the realms.
// As with Java and MIT, the addresses in a ticket are not checked, since they would fail behind NAT.
func (e *Exchange) verify(message []byte) (*messages.APReq, error) {
	req := new(messages.APReq)
	encoded, ok := unframe(apReqPrefix, message)
	if !ok || req.Unmarshal(encoded) != nil {
		return nil, errMalformed
	}
	if min(len(req.Ticket.EncPart.Cipher), len(req.EncryptedAuthenticator.Cipher)) < minCipherBytes {
		return nil, errMalformed
	}
	if err := e.acceptor.decrypt(&req.Ticket); err != nil {
		return nil, err
	}

	ticket, now := &req.Ticket.DecryptedEncPart, e.acceptor.now()
	e.client = Principal{ticket.CName.NameString, ticket.CRealm}
	if err := checkTicket(ticket, now); err != nil {
		return nil, err
	}
	made, err := e.openAuthenticator(req, now)
	if err != nil {
		return nil, err
	}
	return req, e.acceptor.replays.remember(req.EncryptedAuthenticator.Cipher, e.client.String(), made, now)
}

func checkTicket(ticket *messages.EncTicketPart, now time.Time) error {
	switch {
	case !isAES(ticket.Key):
		return fmt.Errorf("the ticket's session key is of type %d, and not AES", ticket.Key.KeyType)
	case ticket.Flags.At(flags.Invalid) == 1, ticket.StartTime.After(now.Add(clockSkew)):
		return errors.New("the ticket is not valid yet")
	case now.After(ticket.EndTime.Add(clockSkew)):
		return fmt.Errorf("the ticket expired at %s", ticket.EndTime.UTC().Format(time.RFC3339))
	case ticket.CName.PrincipalNameString() == "WELLKNOWN/ANONYMOUS":
		return errors.New("the ticket is anonymous")
	}
	return nil
}

// openAuthenticator checks the client's proof that it has the ticket's key, and returns when that proof was made.
func (e *Exchange) openAuthenticator(req *messages.APReq, now time.Time) (made time.Time, err error) {
	proof := &req.Authenticator
	e.key = req.Ticket.DecryptedEncPart.Key
	plain, err := crypto.DecryptEncPart(req.EncryptedAuthenticator, e.key, keyusage.AP_REQ_AUTHENTICATOR)
	if err != nil || proof.Unmarshal(plain) != nil {
		return made, errors.New("the authenticator was not made with the ticket's key")
	}

	e.sequence = proof.SeqNumber
	if len(proof.SubKey.KeyValue) > 0 {
		e.key = proof.SubKey
	}
	made = proof.CTime.Add(time.Duration(proof.Cusec) * time.Microsecond)
	switch {
	case !e.client.equal(Principal{proof.CName.NameString, proof.CRealm}):
		return made, errors.New("the authenticator names another client than the ticket")
	case now.Sub(made).Abs() > clockSkew:
		return made, fmt.Errorf("the client's clock is %s from the broker's", made.Sub(now).Round(time.Second))
	case proof.Cksum.CksumType != gssChecksumType || len(proof.Cksum.Checksum) < gssChecksumSize:
		return made, errors.New("the authenticator was not made for GSSAPI")
	case !isAES(e.key):
		return made, fmt.Errorf("the client's subkey is of type %d, and not AES", e.key.KeyType)
	}
	return made, nil
}

// wantsMutual reports whether the client of a verified request waits for the broker to prove who it is.
func wantsMutual(req *messages.APReq) bool {
	inChecksum := req.Authenticator.Cksum.Checksum[gssFlagsOffset]&gssapi.ContextFlagMutual != 0
	return inChecksum || req.APOptions.At(flags.APOptionMutualRequired) == 1
}

// proveIdentity returns an AP-REP, which repeats the client's time under the ticket's key. It has no subkey, and gives the client's
// sequence number as the broker's too, which is what holds without an AP-REP.
func proveIdentity(req *messages.APReq) ([]byte, error) {
	proof := &req.Authenticator
	part, err := asn1.Marshal(messages.EncAPRepPart{CTime: proof.CTime, Cusec: proof.Cusec, SequenceNumber: proof.SeqNumber})
	if err != nil {
		return nil, err
	}
	part = asn1tools.AddASNAppTag(part, asnAppTag.EncAPRepPart)
	encrypted, err := crypto.GetEncryptedData(part, req.Ticket.DecryptedEncPart.Key, keyusage.AP_REP_ENCPART, 0)
	if err != nil {
		return nil, err
	}

	reply, err := asn1.Marshal(messages.APRep{PVNO: iana.PVNO, MsgType: msgtype.KRB_AP_REP, EncPart: encrypted})
	if err != nil {
		return nil, err
	}
	return frame(apRepPrefix, asn1tools.AddASNAppTag(reply, asnAppTag.APREP))
}
