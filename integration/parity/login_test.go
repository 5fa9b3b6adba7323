//go:build parity

package parity

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const (
	password           = "secret"
	scram256, scram512 = 1, 2
)

func loginScenarios() []scenario {
	return []scenario{
		over("login", loggingIn, kmsg.SASLAuthenticate),
		over("handshake", shakingHands, kmsg.SASLHandshake),
		over("scram", loggingInByScram),
		over("credentials", managingCredentials),
	}
}

func plainToken(as, user, password string) *kmsg.SASLAuthenticateRequest {
	return &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(as + "\x00" + user + "\x00" + password)}
}

// login returns a connection that logs in as one of users.
func (s *script) login(user string) *conn {
	c := s.dial(s.side.saslAddr, "parity")
	c.login = func(c *conn) error {
		for _, req := range []kmsg.Request{&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, plainToken("", user, password)} {
			req.SetVersion(1)
			if resp, err := c.exchange(req); err != nil || len(s.errorsIn(resp)) > 0 {
				return fmt.Errorf("log in as %s: %v, %+v", user, err, resp) //nolint:errorlint // a hang-up here is no outcome to compare
			}
		}
		return nil
	}
	return c
}

// shake opens a connection, and asks for a mechanism.
func (s *script) shake(mechanism string) {
	s.conn = s.dial(s.side.saslAddr, "parity")
	s.do("handshake for "+mechanism, &kmsg.SASLHandshakeRequest{Mechanism: mechanism})
}

func loggingIn(s *script) {
	for i, token := range []*kmsg.SASLAuthenticateRequest{
		plainToken("", "allowed", password), plainToken("allowed", "allowed", password), plainToken("denied", "allowed", password),
		plainToken("", "allowed", "wrong"), plainToken("", "allowed", ""), plainToken("", "nobody", password), plainToken("", "", password),
		plainToken("", "allowed", password+"\x00"), {}, {SASLAuthBytes: []byte("allowed")},
	} {
		s.shake("PLAIN")
		s.do(fmt.Sprint("token ", i), token)
		s.do(fmt.Sprint("after token ", i), metadata())
	}
	for _, user := range []string{"allowed", "denied"} {
		s.conn = s.login("allowed")
		s.must("again", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		s.do("again as "+user, plainToken("", user, password))
		s.do("after logging in again as "+user, metadata())
	}
	s.conn = s.login("allowed")
	s.do("again with another mechanism", &kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-256"})
	s.conn = s.dial(s.side.saslAddr, "parity")
	s.do("without a handshake", plainToken("", "allowed", password))
	s.conn = s.node(1)
	s.do("on an open listener", plainToken("", "allowed", password))
}

func shakingHands(s *script) {
	for _, mechanism := range []string{"GSSAPI", "plain", ""} {
		s.shake(mechanism)
		s.do("after "+mechanism, apiVersions("a", "1", nil, -1))
	}
	s.shake("PLAIN")
	if s.version(kmsg.SASLHandshake) == 0 {
		for _, password := range []string{"wrong", password} {
			s.shake("PLAIN")
			token := plainToken("", "allowed", password).SASLAuthBytes
			_ = s.write(append([]byte{0, 0, 0, byte(len(token))}, token...))
			reply, err := s.readFrame()
			s.note("a bare token with "+password, fmt.Sprintf("%q, %v", reply, err))
		}
		s.must("after a bare token", metadata())
	} else {
		s.do("twice", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
	}
	s.conn = s.dial(s.side.saslAddr, "parity")
	s.must("first", apiVersions("a", "1", nil, -1))
	s.do("second", apiVersions("a", "1", nil, -1))
	s.conn = s.node(1)
	s.do("on an open listener", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
}

func loggingInByScram(s *script) {
	user := s.name("u")
	try := func(label string, m sasl.Mechanism) {
		s.shake(m.Name())
		session, token, err := m.Authenticate(context.Background(), "")
		var codes []int16
		for done := false; err == nil && !done; {
			resp := s.peek(s.conn, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: token}).(*kmsg.SASLAuthenticateResponse)
			codes = append(codes, resp.ErrorCode)
			if resp.ErrorCode != 0 {
				break
			}
			done, token, err = session.Challenge(resp.SASLAuthBytes)
		}
		s.note(label, codes)
		s.note(label+", the client's verdict", err)
		s.do("after "+label, metadata())
		s.conn = s.node(1)
	}
	right := scram.Auth{User: user, Pass: password}
	s.must("set", setPassword(user, scram256, 4096))
	try("right", right.AsSha256Mechanism())
	try("wrong", scram.Auth{User: user, Pass: "wrong"}.AsSha256Mechanism())
	try("for another", scram.Auth{Zid: "allowed", User: user, Pass: password}.AsSha256Mechanism())
	try("no such credential", right.AsSha512Mechanism())
	s.must("set", setPassword(user, scram512, 8192))
	try("the other hash", right.AsSha512Mechanism())
}

func setPassword(user string, mechanism int8, iterations int32) *kmsg.AlterUserSCRAMCredentialsRequest {
	digest, salt := sha256.New, []byte("sixteen bytes...")
	if mechanism == scram512 {
		digest = sha512.New
	}
	salted, err := pbkdf2.Key(digest, password, salt, int(iterations), digest().Size())
	if err != nil {
		panic(err)
	}
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: salt, SaltedPassword: salted},
	}}
}

func deletePassword(user string, mechanism int8) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{
		Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: user, Mechanism: mechanism}},
	}
}

func describeCredentials(users ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
	req := &kmsg.DescribeUserSCRAMCredentialsRequest{}
	for _, user := range users {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	return req
}

func managingCredentials(s *script) {
	u, v := s.name("u"), s.name("v")
	together := func(a, b *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsRequest {
		a.Upsertions, a.Deletions = append(a.Upsertions, b.Upsertions...), append(a.Deletions, b.Deletions...)
		return a
	}
	try := func(label string, req *kmsg.AlterUserSCRAMCredentialsRequest) {
		s.do(label, req)
		s.do("after "+label, describeCredentials(u, v))
	}
	try("set", setPassword(u, scram256, 4096))
	try("two users", together(setPassword(u, scram512, 16384), setPassword(v, scram256, 5000)))
	s.must("all", describeCredentials())
	s.do("twice", describeCredentials(u, u, v))
	try("too few iterations", setPassword(u, scram256, 4095))
	try("too many iterations", setPassword(u, scram256, 16385))
	try("unknown mechanism", setPassword(u, 3, 4096))
	try("no name", setPassword("", scram256, 4096))
	try("set twice", together(setPassword(u, scram256, 6000), setPassword(u, scram256, 7000)))
	try("set both", together(setPassword(u, scram256, 6000), setPassword(u, scram512, 7000)))
	try("set and delete", together(setPassword(u, scram256, 8000), deletePassword(u, scram512)))
	try("good and bad", together(setPassword(u, scram256, 1), deletePassword(v, scram256)))
	try("delete what is not there", deletePassword(v, scram256))
	try("delete an unknown mechanism", deletePassword(u, 0))
	try("delete no name", deletePassword("", scram256))
	try("nothing", &kmsg.AlterUserSCRAMCredentialsRequest{})
}
