package security

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/kdc"
	"github.com/klamm-mq/klamm/internal/kerberos"
)

func withTickets(keytab, principal string) settings {
	return withACLs(settings{
		"sasl.enabled.mechanisms": "GSSAPI", "sasl.kerberos.service.name": "kafka",
		"sasl.kerberos.principal.to.local.rules": `RULE:[1:$1@$0](root@PARTNER\.TEST)s/.*/admin/,DEFAULT`,
		"listener.name.sasl_plaintext.gssapi.sasl.jaas.config": fmt.Sprintf(
			`com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true keyTab=%q principal=%q;`, keytab, principal),
	})
}

func TestKerberos(t *testing.T) {
	t.Parallel()
	fake := kdc.NewFake(etypeID.AES256_CTS_HMAC_SHA1_96)
	b, _, err := startWithConfig(t, broker.Config{Settings: withTickets(file(t, fake.Keytab()), kdc.Service+"@"+kdc.Realm)})
	check(t, err)
	begin := func(principal string) (sasl.Session, []byte) {
		own := kerberos.ParsePrincipal(principal)
		ticket, key := fake.Ticket(own.Name(), func(t *messages.EncTicketPart) { t.CRealm = own.Realm })
		session, first, err := kerberos.Initiate(own, ticket, key)
		check(t, err)
		return session, first
	}

	// Only admin may describe the ACLs.
	describe := everyACL()
	describe.Version = 1
	for principal, want := range map[string]error{
		"admin/host@" + kdc.Realm: nil, "root@PARTNER.TEST": nil,
		"alice@" + kdc.Realm: kerr.ClusterAuthorizationFailed, "admin@PARTNER.TEST": kerr.SaslAuthenticationFailed,
	} {
		w := dial(t, b.Addr())
		session, first := begin(principal)
		_, last, err := session.Challenge(w.authenticate("GSSAPI", string(first)).SASLAuthBytes)
		check(t, err)
		code := w.authenticate("", string(last)).ErrorCode
		if code == 0 {
			code = w.ask(describe).(*kmsg.DescribeACLsResponse).ErrorCode
		}
		wantCode(t, principal, code, want)
		wantCode(t, "a replay", dial(t, b.Addr()).authenticate("GSSAPI", string(first)).ErrorCode, kerr.SaslAuthenticationFailed)
	}

	// With bare tokens, the last one gets no answer.
	framed := func(token []byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...)
	}
	w := dial(t, b.Addr())
	w.ask(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"})
	session, first := begin("alice@" + kdc.Realm)
	_, last, err := session.Challenge(w.exchange(framed(first)))
	check(t, err)
	must(w.Write(framed(last)))
	if !w.served() {
		t.Error("bare tokens do not log in")
	}
}

func TestWrongKerberosSettingsStopTheStart(t *testing.T) {
	t.Parallel()
	keytab := file(t, kdc.NewFake(etypeID.AES256_CTS_HMAC_SHA1_96).Keytab())
	otherService, badRule := withTickets(keytab, kdc.Service), withTickets(keytab, kdc.Service)
	otherService["sasl.kerberos.service.name"], badRule["sasl.kerberos.principal.to.local.rules"] = "klamm", "RULE:x"
	for want, s := range map[string]settings{
		"no such file": withTickets(keytab+".missing", kdc.Service), "not a keytab": withTickets(file(t, "text"), kdc.Service),
		"only for [" + kdc.Service: withTickets(keytab, "kafka/other"), "service.name": otherService, "RULE:x": badRule,
	} {
		if _, _, err := startWithConfig(t, broker.Config{Settings: s}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
