package security

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/protocol/peer"
)

// These tests take the steps of "Changes without an outage" in docs/security.md.

// expectPeerPorts tries each node's peer port as a new broker would, with TLS unless secured is nil.
func (r *rolling) expectPeerPorts(open bool, secret string, secured *tls.Config) {
	r.t.Helper()
	for i, voter := range strings.Split(r.Node(1).Config().Peers, ",") {
		_, addr, _ := strings.Cut(voter, "@")
		conn := dial(r.t, addr).Conn
		if secured != nil {
			conn = tls.Client(conn, secured)
		}
		newcomer := peer.Identity{NodeID: 9, DirectoryID: [16]byte{9}}
		_, err := peer.Greet(bounded(r.t), conn, secret, newcomer, peer.Target{NodeID: int32(i + 1)}, peer.Control)
		if (err == nil) != open {
			r.t.Errorf("node %d lets a peer in: want %v, got the error %v", i+1, open, err)
		}
	}
}

// rollAll takes every round under a heading. oldWayIn must find the ports open before the last round, and closed after it.
func (r *rolling) rollAll(heading string, oldWayIn func(open bool)) {
	r.t.Helper()
	r.expectUnfinished(false)
	rounds := documentedRounds(r.t, heading)
	for i, change := range rounds {
		oldWayIn(true)
		r.roll(change, i == len(rounds)-1)
	}
	oldWayIn(false)
}

func TestTurningOnTLSBetweenBrokers(t *testing.T) {
	t.Parallel()
	ca := newAuthority()
	r := newRolling(t, cluster(t, rollingNodes, settings{"cluster.secret": "shared"}))
	files := strings.NewReplacer("/etc/klamm/broker.pem", file(t, ca.issue("broker").bothPEM()), "/etc/klamm/ca.pem", file(t, ca.certPEM()))
	r.adapt = func(_ int32, value string) string { return files.Replace(value) }

	r.rollAll("Turning on TLS between brokers", func(open bool) { r.expectPeerPorts(open, "shared", nil) })
	r.expectPeerPorts(true, "shared", ca.trusted(nil))
}

func TestChangingTheSecret(t *testing.T) {
	t.Parallel()
	for heading, old := range map[string]string{"Changing the cluster's secret": "OLD", "Setting a first secret": ""} {
		t.Run(heading, func(t *testing.T) {
			t.Parallel()
			r := newRolling(t, cluster(t, rollingNodes, settings{"cluster.secret": old}))
			r.adapt = func(_ int32, value string) string { return value }

			r.rollAll(heading, func(open bool) {
				r.expectPeerPorts(open, old, nil)
				r.expectPeerPorts(false, "another", nil)
			})
			r.expectPeerPorts(true, "NEW", nil)
		})
	}
}

func TestReplacingTheCertificateAuthority(t *testing.T) {
	t.Parallel()
	old, next := newAuthority(), newAuthority()
	c := brokertest.New(t, brokertest.Nodes(rollingNodes), brokertest.Set("cluster.secret", "shared"),
		brokertest.Set("listeners", "SSL://:0"), brokertest.Set("security.inter.broker.protocol", "SSL"),
		brokertest.Set("ssl.client.auth", "required"))
	const keys, trust = "ssl.keystore.location", "ssl.truststore.location"
	for id := int32(1); id <= rollingNodes; id++ {
		s := c.Node(id).Config().Settings
		s[keys], s[trust] = file(t, old.issue("broker").bothPEM()), file(t, old.certPEM())
	}
	c.Start()
	replace := func(id int32, store, content string) {
		check(t, os.Rename(file(t, content), c.Node(id).Config().Settings[store]))
	}
	trustingBoth := func(own *identity) *tls.Config {
		config := old.trusted(own)
		config.RootCAs.AddCert(next.cert)
		return config
	}

	var clientTLS atomic.Pointer[tls.Config]
	clientTLS.Store(old.trusted(old.issue("shop")))
	r := newRolling(t, c, kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		return (&tls.Dialer{Config: clientTLS.Load()}).DialContext(ctx, network, addr)
	}))
	r.expectUnfinished(false)

	clientTLS.Store(trustingBoth(old.issue("shop")))
	for id := int32(1); id <= rollingNodes; id++ {
		replace(id, trust, old.certPEM()+next.certPEM())
		r.expectUnfinished(id < rollingNodes)
	}

	for id := int32(1); id <= rollingNodes; id++ {
		replace(id, keys, next.issue("broker").bothPEM())
		r.expectUnfinished(true)
		if id == 1 {
			r.restart(3, round{}) // The steps need no restart here, but a node may have one at any time.
		}
	}
	clientTLS.Store(trustingBoth(next.issue("shop")))
	outdated := trustingBoth(old.issue("shop"))
	outdated.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	r.expectPeerPorts(true, "shared", outdated)
	lingering := dialTLS(t, c.Addr(), outdated)
	if !lingering.served() {
		t.Fatal("the old authority is not trusted any more")
	}

	clientTLS.Store(next.trusted(next.issue("shop")))
	for id := int32(1); id <= rollingNodes; id++ {
		replace(id, trust, next.certPEM())
		r.expectUnfinished(true)
	}
	if dialTLS(t, c.Addr(), outdated).served() {
		t.Error("a session from the old authority was resumed")
	}
	r.expectPeerPorts(false, "shared", outdated)

	r.roll(round{}, true)
	if lingering.served() {
		t.Error("a connection from the old authority is still open")
	}
	r.expectPeerPorts(true, "shared", clientTLS.Load())
}

func TestAddingLoginsAndACLsToAnOpenCluster(t *testing.T) {
	t.Parallel()
	ca, rounds := newAuthority(), documentedRounds(t, "Adding logins and ACLs to an open cluster")
	r := newRolling(t, cluster(t, rollingNodes, nil))
	keystore := file(t, ca.issue("broker").bothPEM())
	var loginAddrs []string
	for id := int32(1); id <= rollingNodes; id++ {
		port := must(process.ReservePort())
		t.Cleanup(port.Release)
		loginAddrs = append(loginAddrs, port.Addr)
		r.Node(id).Config().Listen = "" // It would win over the listeners.
	}
	r.adapt = func(id int32, value string) string {
		open, login := r.Node(id).Addr(), loginAddrs[id-1]
		return strings.NewReplacer("kafka-1:9092", open, ":9092", open, "kafka-1:9094", login, ":9094", login,
			"/etc/klamm/broker.pem", keystore, "...", "admin-secret").Replace(value)
	}
	login := func(user string) *kgo.Client {
		mechanism := scram.Auth{User: user, Pass: user + "-secret"}.AsSha256Mechanism()
		return patientClient(t, loginAddrs, kgo.DialTLSConfig(ca.trusted(nil)), kgo.SASL(mechanism))
	}
	r.expectUnfinished(false)
	r.roll(rounds[0], false)

	r.admin = login("admin")
	users := must(kadm.NewClient(r.admin).AlterUserSCRAMs(bounded(t), nil,
		[]kadm.UpsertSCRAM{{User: "shop", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "shop-secret"}}))
	check(t, users.Error())
	grant(t, r.admin, allow("shop", kadm.OpWrite).Topics("payments"))
	anonymous, shop := r.load, login("shop")
	r.load = r.startLoad("payments", shop)
	anonymous.awaitProgress()
	anonymous.stop()
	anonymous.client.Close()

	r.roll(rounds[1], true)
	wantError(t, "a topic without an ACL", produce(t, shop, "orders", "x"), kerr.TopicAuthorizationFailed)
	for i, addr := range r.Addrs() {
		if conn, err := net.Dial("tcp", addr); err == nil {
			conn.Close()
			t.Errorf("%s is still open", addr)
		}
		if dialTLS(t, loginAddrs[i], ca.trusted(nil)).served() {
			t.Errorf("%s serves without a login", loginAddrs[i])
		}
	}
}
