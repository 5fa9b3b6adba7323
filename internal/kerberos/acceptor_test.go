package kerberos

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/klamm-mq/klamm/integration/kdc"
)

const aes256 = etypeID.AES256_CTS_HMAC_SHA1_96

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newAcceptor(fake kdc.Fake) *Acceptor {
	keytab := fake.Keytab()
	return must(NewAcceptor(kdc.Service, func() ([]byte, error) { return keytab, nil }, time.Now, new(ReplayCache)))
}

func logIn(a *Acceptor, fake kdc.Fake) error {
	ticket, key := fake.Ticket("alice")
	session, message, err := Initiate(ParsePrincipal("alice@"+kdc.Realm), ticket, key)
	exchange := a.Begin()
	for done := false; !done && err == nil; {
		message, done, err = exchange.Step(message)
		if !done && err == nil {
			_, message, err = session.Challenge(message)
		}
	}
	return err
}

// request returns alice's first message and her session key, after changes to her ticket and to her authenticator.
func request(fake kdc.Fake, change func(*messages.EncTicketPart), changeProof func(*types.Authenticator)) ([]byte, types.EncryptionKey) {
	if change == nil {
		change = func(*messages.EncTicketPart) {}
	}
	ticket, key := fake.Ticket("alice", change)
	proof := must(types.NewAuthenticator(kdc.Realm, types.NewPrincipalName(1, "alice")))
	proof.Cksum = types.Checksum{CksumType: gssChecksumType, Checksum: make([]byte, gssChecksumSize)}
	if changeProof != nil {
		changeProof(&proof)
	}
	req := must(messages.NewAPReq(ticket, key, proof))
	return must(frame(apReqPrefix, must(req.Marshal()))), key
}

func wantRefusal(t *testing.T, what string, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: got %v, want %q", what, err, cause)
	}
}

func TestEveryKindOfAESLogsIn(t *testing.T) {
	for _, kind := range []int32{
		etypeID.AES128_CTS_HMAC_SHA1_96, aes256, etypeID.AES128_CTS_HMAC_SHA256_128, etypeID.AES256_CTS_HMAC_SHA384_192,
	} {
		fake := kdc.NewFake(kind)
		if err := logIn(newAcceptor(fake), fake); err != nil {
			t.Errorf("encryption type %d: %v", kind, err)
		}
	}
	rc4 := kdc.NewFake(etypeID.RC4_HMAC).Keytab()
	_, _, err := parseKeytab(rc4, ParsePrincipal(kdc.Service))
	wantRefusal(t, "a keytab with RC4 alone", err, "no AES key")
	_, _, err = parseKeytab(rc4[:len(rc4)-5], ParsePrincipal(kdc.Service))
	if err == nil || strings.Contains(err.Error(), kdc.Realm) {
		t.Errorf("a keytab that is cut short must be refused, and not be quoted: %v", err)
	}
}

func TestBadTicketsAreRefused(t *testing.T) {
	type ticket = messages.EncTicketPart
	type proof = types.Authenticator
	fake, now := kdc.NewFake(aes256), time.Now().UTC()
	acceptor := newAcceptor(fake)
	for _, c := range []struct {
		cause  string
		ticket func(*ticket)
		proof  func(*proof)
	}{
		{"expired", func(t *ticket) { t.EndTime = now.Add(-time.Hour) }, nil},
		{"not valid yet", func(t *ticket) { t.StartTime = now.Add(time.Hour) }, nil},
		{"not valid yet", func(t *ticket) { types.SetFlag(&t.Flags, flags.Invalid) }, nil},
		{"session key is of type 23", func(t *ticket) { t.Key = kdc.NewKey(etypeID.RC4_HMAC) }, nil},
		{"anonymous", func(t *ticket) { t.CName.NameString = []string{"WELLKNOWN", "ANONYMOUS"} }, nil},
		{"another client", func(t *ticket) { t.CRealm = "OTHER.TEST" }, nil},
		{"another client", nil, func(p *proof) { p.CName.NameString = []string{"admin"} }},
		{"clock", nil, func(p *proof) { p.CTime = now.Add(-time.Hour) }},
		{"clock", nil, func(p *proof) { p.CTime = now.Add(time.Hour) }},
		{"not made for GSSAPI", nil, func(p *proof) { p.Cksum.Checksum = []byte{1} }},
		{"subkey is of type 23", nil, func(p *proof) { p.SubKey = kdc.NewKey(etypeID.RC4_HMAC) }},
	} {
		message, _ := request(fake, c.ticket, c.proof)
		_, _, err := acceptor.Begin().step(message)
		wantRefusal(t, c.cause, err, c.cause)
	}

	wantRefusal(t, "another key", logIn(acceptor, kdc.NewFake(aes256)), "opens the ticket")
	stolen, _ := fake.Ticket("alice")
	_, message, _ := Initiate(ParsePrincipal("alice@"+kdc.Realm), stolen, kdc.NewKey(aes256))
	_, _, err := acceptor.Begin().step(message)
	wantRefusal(t, "a ticket without its key", err, "not made with the ticket's key")
	_, _, err = acceptor.Begin().step(make([]byte, maxTokenBytes+1))
	wantRefusal(t, "a large ticket", err, "the limit is 65536")

	message, _ = request(fake, nil, nil)
	for _, want := range []error{nil, errReplayed} {
		if _, _, err := acceptor.Begin().step(message); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestMutualAuthenticationAndTheLastMessage(t *testing.T) {
	fake := kdc.NewFake(aes256)
	var sent types.Authenticator
	message, key := request(fake, nil, func(p *types.Authenticator) {
		p.Cksum.Checksum[gssFlagsOffset] = gssapi.ContextFlagMutual
		sent = *p
	})
	exchange := newAcceptor(fake).Begin()
	reply, _, err := exchange.Step(message)
	encoded, _ := unframe(apRepPrefix, reply)
	var answer messages.APRep
	var part messages.EncAPRepPart
	if err := errors.Join(err, answer.Unmarshal(encoded)); err != nil {
		t.Fatal(err)
	}
	err = part.Unmarshal(must(crypto.DecryptEncPart(answer.EncPart, key, keyusage.AP_REP_ENCPART)))
	if err != nil || part.CTime.Unix() != sent.CTime.Unix() || part.Cusec != sent.Cusec {
		t.Errorf("the answer %+v does not repeat the client's time: %v", part, err)
	}
	offer, done, err := exchange.Step(nil)
	if err := errors.Join(err, checkNoLayer(offer, key, true)); err != nil || done {
		t.Fatalf("the offer: %v, done %v", err, done)
	}

	const count = 12
	rotated := must(wrapNoLayer(key, 0, false))
	body := rotated[gssapi.HdrLen:]
	copy(body, slices.Concat(body[len(body)-count:], body[:len(body)-count]))
	binary.BigEndian.PutUint16(rotated[6:], count)
	for name, last := range map[string][]byte{
		"rotated":         rotated,
		"reflected":       offer,
		"of another key":  must(wrapNoLayer(kdc.NewKey(aes256), 0, false)),
		"asks for layers": must(must(gssapi.NewInitiatorWrapToken([]byte{4, 0, 1, 0}, key)).Marshal()),
	} {
		attempt := *exchange
		if _, done, err := attempt.Step(last); done != (name == "rotated") || done != (err == nil) {
			t.Errorf("a last message that is %s: done %v, %v", name, done, err)
		}
	}
}

func TestKeytabChangesWithoutARestart(t *testing.T) {
	old, next := kdc.NewFake(aes256), kdc.NewFake(aes256)
	content, readErr := old.Keytab(), error(nil)
	acceptor := must(NewAcceptor(kdc.Service, func() ([]byte, error) { return content, readErr }, time.Now, new(ReplayCache)))

	readErr = os.ErrNotExist
	if err := logIn(acceptor, old); err != nil {
		t.Errorf("while the file is gone: %v", err)
	}
	wantRefusal(t, "the new key, too early", logIn(acceptor, next), "cannot be read again")
	content, readErr = next.Keytab(), nil
	if err := logIn(acceptor, next); err != nil {
		t.Errorf("the new key: %v", err)
	}
	wantRefusal(t, "the withdrawn key", logIn(acceptor, old), "opens the ticket")
}

func TestFullReplayCacheLetsNoReplayInAndKeepsNobodyElseOut(t *testing.T) {
	var cache ReplayCache
	now := time.Now()
	id := func(i int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(i)) }
	// The flood is dated ahead, so that a limit for all clients would refuse everyone whose clock is right.
	made := func(i int) time.Time { return now.Add(4*time.Minute + time.Duration(i)*time.Microsecond) }
	for i := range maxRemembered + 10 {
		if err := cache.remember(id(i), "flood", made(i), now); err != nil {
			t.Fatal(i, err)
		}
	}
	if len(cache.seen) != maxRemembered || cache.remember(id(0), "flood", made(0), now) == nil {
		t.Errorf("it holds %d, or lets a forgotten one in", len(cache.seen))
	}

	// One name in 4096 shares the bucket of the flood, so only a refusal of all three shows a fault.
	getsIn := func(name string) bool { return cache.remember([]byte(name), name, now, now) == nil }
	if !slices.ContainsFunc([]string{"a", "b", "c"}, getsIn) {
		t.Error("other clients are kept out")
	}
	later := now.Add(time.Hour)
	if err := cache.remember(id(0), "flood", later, later); err != nil || len(cache.seen) != 1 {
		t.Errorf("an hour later: %v, and it holds %d", err, len(cache.seen))
	}
}

// FuzzExchange bypasses the recovery in Step, so that a panic shows. The fuzzer has no key, and so must never get in.
func FuzzExchange(f *testing.F) {
	fake := kdc.NewFake(aes256)
	acceptor := newAcceptor(fake)
	message, key := request(fake, nil, nil)
	f.Add(message, must(wrapNoLayer(kdc.NewKey(aes256), 0, false)))
	f.Fuzz(func(t *testing.T, first, last []byte) {
		if _, done, _ := acceptor.Begin().step(first); done || checkNoLayer(last, key, false) == nil {
			t.Fatal("logged in without a key")
		}
	})
}

func FuzzKeytab(f *testing.F) {
	f.Add(kdc.NewFake(aes256).Keytab())
	f.Fuzz(func(t *testing.T, content []byte) {
		table, own, err := parseKeytab(content, ParsePrincipal(kdc.Service))
		if err == nil && (own.Name() != kdc.Service || !isAES(table.Entries[0].Key)) {
			t.Fatalf("takes a key of %s", own)
		}
	})
}
