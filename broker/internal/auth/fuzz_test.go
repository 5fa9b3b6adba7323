package auth

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// FuzzLogin checks that only the right password logs in. There are no SCRAM users.
func FuzzLogin(f *testing.F) {
	mechanisms := []string{config.Plain, config.ScramSHA256, config.ScramSHA512}
	users := map[string]string{"alice": "secret", "blank": ""}
	realm := NewRealm(config.Security{Mechanisms: mechanisms, PlainUsers: users}, image.NewFeed().Current())
	f.Add(uint8(0), "\x00alice\x00secret", "")
	f.Add(uint8(0), "\x00blank\x00", "")
	f.Add(uint8(1), "n,a=a=2Cb,n=a=2Cb,r=nonce,x=y", "c=biws,r=NONCE,p="+strings.Repeat("A", 43)+"=")
	f.Add(uint8(2), "y,,n=alice,r=nonce", "c=biws,r=nonceNONCE,x=y,p="+strings.Repeat("A", 86)+"==")
	f.Fuzz(func(t *testing.T, choice uint8, first, last string) {
		login, mechanism := realm.NewLogin(), mechanisms[int(choice)%len(mechanisms)]
		if err := login.Handshake(mechanism, false); err != nil {
			t.Fatal(err)
		}
		challenge, err := login.Step([]byte(first))
		if err == nil && !login.Done() {
			nonce, _, _ := strings.Cut(strings.TrimPrefix(string(challenge), "r="), ",")
			_, err = login.Step([]byte(strings.Replace(last, "NONCE", nonce, 1)))
		}
		want := mechanism == config.Plain && strings.TrimPrefix(first, "alice") == "\x00alice\x00secret"
		if login.Done() != want || (err == nil) != want {
			t.Fatalf("logged in: %v, with %v", login.Done(), err)
		}
	})
}

// FuzzCertificateNames covers the way from a subject to a user's name.
func FuzzCertificateNames(f *testing.F) {
	subject, err := asn1.Marshal(pkix.Name{CommonName: " a,b ", Organization: []string{"x", "y"}, SerialNumber: "1"}.ToRDNSequence())
	if err != nil {
		f.Fatal(err)
	}
	f.Add(subject, `RULE:^CN=(.*?),O=(.*)$/$1@\/$2/L, DEFAULT`)
	f.Add(subject, "RULE:(.*)/$1/U")
	escaped := regexp.MustCompile(`(?s)\\.`)
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		name, err := distinguishedName(data)
		var names pkix.RDNSequence
		_, _ = asn1.Unmarshal(data, &names)
		if err == nil && strings.Count(escaped.ReplaceAllString(name, ""), ",") != max(len(names)-1, 0) {
			t.Fatalf("a value in %q passes for a further name", name)
		}
		if rules, err := parsePrincipalRules(text); err == nil {
			if _, err := append(rules, principalRule{}).apply(name); err != nil {
				t.Fatalf("rules that end in DEFAULT: %v", err)
			}
		}
	})
}
