package config

import (
	"errors"
	"slices"
)

// The values of cluster.tls.mode, in the order in which a cluster passes through them to turn TLS on.
const (
	TLSAccepted  = "accepted"
	TLSPreferred = "preferred"
	TLSRequired  = "required"
)

// ClusterSecrets returns the secrets that this broker accepts, beginning with the one that it proves itself. None of them is empty.
func (b *Broker) ClusterSecrets() []string {
	secrets := slices.Compact([]string{b.ClusterSecret, b.ClusterSecretAccepted})
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}

// checkPeerChanges refuses the settings for a change of the peer port's protection where there is nothing to change to.
func (b *Broker) checkPeerChanges() error {
	switch {
	case !b.ClusterSecretRequired && len(b.ClusterSecrets()) == 0:
		return errors.New("cluster.secret.required=false is for setting a first secret: give that in cluster.secret.accepted")
	case b.ClusterTLSMode != TLSRequired && !b.PeerSecurity().TLS:
		return errors.New("cluster.tls.mode is for a peer port that has TLS: set security.inter.broker.protocol=SSL too")
	}
	return nil
}
