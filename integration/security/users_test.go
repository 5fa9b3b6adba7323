package security

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func setPassword(t *testing.T, admin *kgo.Client, user, password string) {
	t.Helper()
	altered, err := kadm.NewClient(admin).AlterUserSCRAMs(bounded(t), nil,
		[]kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	check(t, err)
	check(t, altered.Error())
}

// scramStep sends one token, after the handshake if it is the first.
func (w wire) scramStep(token []byte, first bool) *kmsg.SASLAuthenticateResponse {
	if first {
		w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
	}
	return w.ask(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: token}).(*kmsg.SASLAuthenticateResponse)
}

func dialWithSCRAM(t *testing.T, addr, user string) wire {
	t.Helper()
	w := dial(t, addr)
	session, token, err := scram.Auth{User: user, Pass: user + "-secret"}.AsSha256Mechanism().Authenticate(bounded(t), addr)
	check(t, err)
	_, token, err = session.Challenge(w.scramStep(token, true).SASLAuthBytes)
	check(t, err)
	wantCode(t, "login", w.scramStep(token, false).ErrorCode, nil)
	return w
}

func TestDeletingAUserClosesTheirConnectionsOnEveryBroker(t *testing.T) {
	t.Parallel()
	c := cluster(t, 3, withACLs(settings{"super.users": "User:admin;User:carol"}))
	var leaving, staying []wire
	for _, addr := range c.Addrs() {
		// The broker that is asked has applied a change when it answers.
		admin := dialAs(t, addr, "admin")
		for _, user := range []string{"carol", "dave"} {
			salted := must(pbkdf2.Key(sha256.New, user+"-secret", []byte("salt"), 4096, sha256.Size))
			admin.ask(&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
				{Name: user, Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: salted},
			}})
		}
		leaving = append(leaving, dialWithSCRAM(t, addr, "carol"))
		staying = append(staying, dialWithSCRAM(t, addr, "dave"), admin)
	}
	setPassword(t, client(t, c.Addr(), as("admin")), "dave", "another")

	own := dialWithSCRAM(t, c.Addr(), "carol")
	resp := own.ask(&kmsg.AlterUserSCRAMCredentialsRequest{
		Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "carol", Mechanism: 1}},
	})
	if resp == nil {
		t.Fatal("a user who deletes herself gets no answer")
	}
	wantCode(t, "deletion", resp.(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode, nil)
	for i, w := range append(leaving, own) {
		if w.exchange(nil) != nil { // It sends nothing, and waits for the broker to hang up.
			t.Errorf("connection %d got a reply", i)
		}
	}
	for i, w := range staying {
		if !w.served() {
			t.Errorf("connection %d of another user was closed", i)
		}
	}
}

func TestUnknownUsersLookLikeTheInitialUser(t *testing.T) {
	t.Parallel()
	s := withACLs(settings{"initial.user.name": "carol", "initial.user.password": "carol-secret", "cluster.id": "MkU3OEVBNTcwNTJENDM2Qg"})
	saltOf := func(addr, user string) string {
		challenge := strings.Split(string(dial(t, addr).scramStep([]byte("n,,n="+user+",r=nonce"), true).SASLAuthBytes), ",")
		salt := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(challenge[1], "s=")))
		if !regexp.MustCompile(`^[A-Z2-7]{26}$`).Match(salt) || challenge[2] != "i=4096" {
			t.Errorf("%s has the salt %q and %s", user, salt, challenge[2])
		}
		return string(salt)
	}
	c := cluster(t, 3, s)
	saltOf(c.Addr(), "carol")
	decoy := saltOf(c.Addr(), "nobody")
	for _, addr := range c.Addrs() {
		if saltOf(addr, "nobody") != decoy {
			t.Errorf("%s gives the unknown user another salt", addr)
		}
	}
	if saltOf(c.Addr(), "somebody") == decoy || saltOf(cluster(t, 1, s).Addr(), "nobody") == decoy {
		t.Error("another name, or another cluster with the same settings, gives the same salt")
	}
}
