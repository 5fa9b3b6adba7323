package security

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/protocol/peer"
)

func TestPeerPortWithoutASecretNeverBypassesLoginsOrACLs(t *testing.T) {
	t.Parallel()
	kafkaStyle := func(more settings) settings {
		s := settings{"listeners": "PLAINTEXT://:0,CONTROLLER://:1", "controller.listener.names": "CONTROLLER"}
		maps.Copy(s, more)
		return s
	}
	for name, c := range map[string]struct {
		settings  settings
		protected bool
	}{
		"nothing": {settings{"listeners": "PLAINTEXT://:0"}, false},
		"logins":  {settings{"listeners": "SASL_PLAINTEXT://:0"}, true},
		"ACLs":    {settings{"listeners": "PLAINTEXT://:0", "authorizer.class.name": standardAuthorizer}, true},
		"Kafka's style, logins": {
			kafkaStyle(settings{"listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"}), true,
		},
		"SASL between brokers": {
			kafkaStyle(settings{"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"}), true,
		},
		"lenient ACLs": {kafkaStyle(settings{
			"authorizer.class.name": standardAuthorizer, "allow.everyone.if.no.acl.found": "true",
		}), true},
		"anonymous super user": {kafkaStyle(settings{"authorizer.class.name": standardAuthorizer, "super.users": "User:ANONYMOUS"}), false},
	} {
		port := make(chan string, 1)
		_, _, err := startWithConfig(t, broker.Config{
			Settings: c.settings, Peers: "1@127.0.0.1:1", Env: broker.Env{Listen: reportPeerPort(port)},
		})
		if err != nil {
			t.Fatalf("%s: a lone node: %v", name, err)
		}
		stranger := peer.Identity{NodeID: 9, DirectoryID: [16]byte{9}}
		_, err = peer.Greet(bounded(t), dial(t, <-port).Conn, "", stranger, peer.Target{NodeID: 1}, peer.Control)
		if c.protected && !errors.Is(err, peer.ErrSecret) || !c.protected && err != nil {
			t.Errorf("%s: a peer with no secret gets %v", name, err)
		}
		if c.protected {
			_, _, err := startWithConfig(t, broker.Config{
				Settings: c.settings, Peers: "1@127.0.0.1:1,2@127.0.0.1:2", Env: broker.Env{Listen: listenOnLoopback},
			})
			if err == nil || !strings.Contains(err.Error(), "cluster.secret") {
				t.Errorf("%s: a node with a peer: %v", name, err)
			}
		}
	}
}
