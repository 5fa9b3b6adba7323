package broker

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func newAuthorizer(settings *config.Broker) *auth.Authorizer {
	if settings.AuthorizerClassName == "" {
		return nil
	}
	return auth.NewAuthorizer(settings.SuperUsers, settings.AllowEveryoneIfNoACLFound)
}

// isUnrestricted reports whether a principal may do everything, as a peer can.
func (b *Broker) isUnrestricted(principal string) bool {
	return auth.Caller{Principal: auth.Principal{Name: principal}, Authorize: b.authorize}.Allows(auth.All, auth.Everything())
}

// secureListener gives a client port the TLS and SASL that its settings ask for.
func (b *Broker) secureListener(l *listener) error {
	s := b.static.Security(l.endpoint.Listener)
	l.authenticates = s.Authenticates()
	if s.TLS {
		t, err := b.loadTLS(s, nil)
		if err != nil {
			return fmt.Errorf("listener %s: %w", s.Listener, err)
		}
		l.Listener = t.Listener(l.Listener)
		l.tls = t
		l.clientAuth = s.ClientAuth
	}
	switch {
	case !s.SASL:
	case len(s.Mechanisms) == 0:
		return fmt.Errorf("listener %s: sasl.enabled.mechanisms is empty", s.Listener)
	case slices.Equal(s.Mechanisms, []string{config.Plain}) && len(s.PlainUsers) == 0:
		return fmt.Errorf("listener %s: PLAIN has no users: give them in listener.name.%s.plain.sasl.jaas.config",
			s.Listener, strings.ToLower(s.Listener))
	default:
		l.realm = auth.NewRealm(s, b.images.Current())
		if err := l.realm.Open(b.loginEnv()); err != nil {
			return fmt.Errorf("listener %s: %w", s.Listener, err)
		}
	}
	return nil
}

// warnIfOpen logs the client ports that other hosts can reach without saying who they are.
func (b *Broker) warnIfOpen() {
	var open []string
	for _, l := range b.listeners {
		bound, ok := l.Addr().(*net.TCPAddr)
		if ok && !l.authenticates && !bound.IP.IsLoopback() {
			open = append(open, bound.String())
		}
	}
	if open != nil {
		b.log.Warn().Strs("addresses", open).Msg("listening beyond loopback with no authentication: see docs/security.md")
	}
}

// peerNetwork returns the way to other brokers, with TLS if the settings ask for it.
func (b *Broker) peerNetwork(peerListen string) (Env, error) {
	s := b.static.PeerSecurity()
	if peerListen == "" {
		return b.env, nil
	}
	if err := b.guardPeerPort(&s, peerListen); err != nil {
		return b.env, err
	}
	if !s.TLS {
		return b.env, nil
	}

	var checkPeer func(principal string) error
	if b.acceptsNoSecret() && s.ClientAuth == "required" {
		// A trusted certificate is not enough for a peer, since clients' certificates often come from the same authority.
		checkPeer = func(principal string) error {
			if !b.isUnrestricted(principal) {
				b.log.Warn().Str("principal", principal).Msg("refused a peer: its certificate is not in super.users")
				return fmt.Errorf("%s is not in super.users", principal)
			}
			return nil
		}
	}
	s.Listener = peerPortName
	t, err := b.loadTLS(s, checkPeer)
	if err != nil {
		return b.env, fmt.Errorf("peer port: %w", err)
	}
	b.peerTLS = t
	return withTLS(b.env, t, b.static.ClusterTLSMode), nil
}

// guardPeerPort keeps anyone from getting past the protection that the settings ask for by posing as a broker.
// Loopback is no protection, since every local process reaches it.
func (b *Broker) guardPeerPort(s *config.Security, addr string) error {
	const advice = "set cluster.secret to the same value on every node"
	needsCertificate := s.TLS && s.ClientAuth == "required" && b.static.ClusterTLSMode == config.TLSRequired
	// A cluster that is being given its first secret stays as open as it was until that is done, which each broker reports.
	if b.static.ClusterSecret != "" || needsCertificate || !b.static.ClusterSecretRequired {
		return nil
	}

	host, _, _ := net.SplitHostPort(addr)
	kafkaStyle := slices.ContainsFunc(b.static.Listeners, b.isControllerListener)
	limitsAnonymous := !b.isUnrestricted(auth.Anonymous)
	protected := s.SASL || b.authenticatesClients() || limitsAnonymous
	hasPeers := slices.ContainsFunc(b.static.ControllerQuorumVoters, func(v config.Voter) bool { return v.ID != b.static.NodeID })
	switch {
	case protected && !hasPeers:
		b.static.ClusterSecret = rand.Text() // Nobody else knows it, so nobody gets in.
		b.log.Info().Msg("no other broker can join, since this one has logins or ACLs and no secret; to form a cluster, " + advice)
	case s.SASL:
		return fmt.Errorf("brokers do not log in to each other with SASL: %s", advice)
	case protected:
		return fmt.Errorf("whoever reaches the peer port %s would get past the logins and ACLs: %s", addr, advice)
	case !kafkaStyle && !isLoopback(host):
		return fmt.Errorf("the peer port %s is not on loopback: %s", addr, advice)
	}
	return nil
}

// addInitialUsers runs before the client ports open. Brokers that race to it store the same passwords.
func (b *Broker) addInitialUsers() error {
	users := b.static.InitialUsers()
	if len(users) == 0 || b.meta.Images().Current().Seeded() {
		return nil
	}

	names := slices.Sorted(maps.Keys(users))
	for _, mechanism := range []image.Mechanism{image.ScramSHA256, image.ScramSHA512} {
		req := new(kmsg.AlterUserSCRAMCredentialsRequest)
		for _, name := range names {
			u := kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
				Name: name, Mechanism: int8(mechanism), Iterations: scram.MinIterations, Salt: []byte(rand.Text()),
			}
			var err error
			u.SaltedPassword, err = scram.HashOf(u.Mechanism).Salted(users[name], u.Salt, u.Iterations)
			if err != nil {
				return err
			}
			req.Upsertions = append(req.Upsertions, u)
		}
		resp, _, err := b.meta.Admin(b.ctx, req)
		if err != nil {
			return err
		}
		for _, result := range resp.(*kmsg.AlterUserSCRAMCredentialsResponse).Results {
			if result.ErrorMessage != nil {
				return fmt.Errorf("initial.user.name or KAFKA_CLIENT_USERS: %s", *result.ErrorMessage)
			}
		}
	}

	for _, name := range names {
		b.log.Info().Str("principal", auth.UserPrefix+name).Msg("created the initial user")
	}
	return nil
}

// reconcileAccess puts img's users, ACLs and quotas in force.
func (b *Broker) reconcileAccess(old, img *image.Image) {
	b.reconcileUsers(old, img)
	if b.authorizer != nil {
		b.authorizer.Update(old, img)
	}
	if !img.SameQuotas(old) {
		b.server.UpdateQuotas(old, img)
	}
}

// authenticatesClients reports whether any client port asks clients who they are.
func (b *Broker) authenticatesClients() bool {
	return slices.ContainsFunc(b.listeners, func(l listener) bool { return l.authenticates })
}

// reconcileUsers puts img's SCRAM users in force, and closes the connections of those that have been deleted.
func (b *Broker) reconcileUsers(old, img *image.Image) {
	for _, l := range b.listeners {
		if l.realm != nil {
			l.realm.Update(img)
		}
	}
	if !img.SameCredentials(old) {
		b.server.CloseRevoked()
	}
}
