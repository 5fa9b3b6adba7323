package auth

import (
	"crypto/sha256"
	"slices"
)

// Fingerprints returns a hash of each of the user's credentials on this listener. They change with the password, and there are none
// for an unknown user. Whoever has one can test guesses at the password, so they must not leave the broker.
func (r *Realm) Fingerprints(user string) (fingerprints []string) {
	add := func(credential []byte) {
		sum := sha256.Sum256(credential)
		fingerprints = append(fingerprints, string(sum[:]))
	}
	for _, name := range r.settings.Mechanisms {
		switch mechanism := r.mechanisms[name].(type) {
		case plainMechanism:
			if password, known := mechanism.passwords[user]; known {
				add([]byte(password))
			}
		case scramMechanism:
			if credential := r.users.Load().Credential(user, mechanism.id); credential != nil {
				add(slices.Concat(credential.Salt, credential.StoredKey))
			}
		}
	}
	return fingerprints
}
