package broker

import (
	"slices"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/health"
)

// A cluster changes its protection one broker at a time, and so passes through states in which a broker allows both the old and
// the new. This file has what those states allow, and the reports by which none of them goes unnoticed.

// otherSecrets returns what the peer port accepts besides cluster.secret.
func (b *Broker) otherSecrets() (secrets []string) {
	if b.static.ClusterSecretAccepted != "" {
		secrets = append(secrets, b.static.ClusterSecretAccepted)
	}
	if !b.static.ClusterSecretRequired {
		secrets = append(secrets, "")
	}
	return secrets
}

func (b *Broker) acceptsNoSecret() bool {
	return b.static.ClusterSecret == "" || !b.static.ClusterSecretRequired
}

// protection returns the broker's part in finding a change that has been left half-way.
func (b *Broker) protection() health.Protection {
	p := health.Protection{Unfinished: b.unfinishedSettings(), ACLs: b.authorizer != nil}
	for _, t := range b.certificates {
		if phrase := t.UnfinishedChange(t == b.peerTLS); phrase != "" {
			p.Unfinished = append(p.Unfinished, phrase)
		}
	}
	if b.peerTLS != nil {
		p.PeerAuthorities, p.PeerSigner = b.peerTLS.AuthorityFingerprints()
	}
	return p
}

func (b *Broker) unfinishedSettings() (phrases []string) {
	if !b.static.ClusterSecretRequired {
		phrases = append(phrases, "lets in brokers that have no secret (cluster.secret.required)")
	}
	if b.static.ClusterSecretAccepted != "" {
		phrases = append(phrases, "accepts a second secret (cluster.secret.accepted)")
	}
	if b.static.ClusterTLSMode != config.TLSRequired {
		phrases = append(phrases, "lets in brokers without TLS (cluster.tls.mode)")
	}

	open := slices.IndexFunc(b.listeners, func(l listener) bool { return !l.authenticates })
	if open >= 0 && b.authenticatesClients() && b.authorizer != nil && b.isUnrestricted(auth.Anonymous) {
		phrases = append(phrases, "lets clients of "+b.listeners[open].endpoint.Listener+" do everything without a login (super.users)")
	}
	return phrases
}

func (b *Broker) warnOfUnfinishedChanges() {
	for _, phrase := range b.unfinishedSettings() {
		b.log.Warn().Msgf("this broker %s: see \"Changes without an outage\" in docs/security.md", phrase)
	}
}
