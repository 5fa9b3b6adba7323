package controller

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/scram"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// credentialChange is one deletion or upsertion of a request, with the reason why it is invalid, if it is.
type credentialChange struct {
	record *image.CredentialRecord
	err    error
}

// alterCredentials decides AlterUserScramCredentials (KIP-554). It makes one change for each user. Kafka refuses a second,
// even for another mechanism.
func (a admin) alterCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	var changes []credentialChange
	for _, deletion := range req.Deletions {
		changes = append(changes, a.credentialDeletion(deletion))
	}
	for _, upsertion := range req.Upsertions {
		changes = append(changes, credentialUpsertion(upsertion))
	}

	user := func(c credentialChange) string { return c.record.User }
	duplicate := duplicateKeys(changes, user)
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, change := range firstOfEachKey(changes, user) {
		if duplicate[user(change)] {
			change.err = protocol.Errorf(kerr.DuplicateResource, "a user's credentials cannot be altered twice in one request")
		} else if change.err == nil {
			change.err = a.setCredential(change.record)
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: user(change)}
		result.ErrorCode, result.ErrorMessage = Outcome(change.err)
		resp.Results = append(resp.Results, result)
	}
	return resp
}

// credentialDeletion leaves the record's Iterations at 0, which is what removes a credential.
func (a admin) credentialDeletion(deletion kmsg.AlterUserSCRAMCredentialsRequestDeletion) credentialChange {
	record := &image.CredentialRecord{User: deletion.Name, Mechanism: image.Mechanism(deletion.Mechanism)}
	err := checkCredentialName(record)
	if err == nil && a.img.Credential(record.User, record.Mechanism) == nil {
		err = protocol.Errorf(kerr.ResourceNotFound, "the user has no credential for that mechanism")
	}
	return credentialChange{record, err}
}

// credentialUpsertion stores only the keys derived from the salted password, which itself would be enough to log in.
func credentialUpsertion(upsertion kmsg.AlterUserSCRAMCredentialsRequestUpsertion) credentialChange {
	record := &image.CredentialRecord{
		User:       upsertion.Name,
		Mechanism:  image.Mechanism(upsertion.Mechanism),
		Iterations: upsertion.Iterations,
		Salt:       slices.Clone(upsertion.Salt),
	}

	err := cmp.Or(checkCredentialName(record), checkCredential(upsertion))
	if err == nil {
		record.StoredKey, record.ServerKey = scram.HashOf(upsertion.Mechanism).Keys(upsertion.SaltedPassword)
	}
	return credentialChange{record, err}
}

func (a admin) setCredential(record *image.CredentialRecord) error {
	if a.img.Credential(record.User, record.Mechanism) == nil {
		if err := checkSecurityLimit(a.img.CredentialCount(), "credentials"); err != nil {
			return err
		}
	}

	a.add(record)
	// From now on no broker adds the first users from its settings, which would bring back a user that was deleted.
	if !a.img.Seeded() {
		a.add(&image.SeededRecord{})
	}
	return nil
}

func checkCredentialName(r *image.CredentialRecord) error {
	switch {
	case r.User == "" || len(r.User) > maxSecurityName:
		return protocol.Errorf(kerr.UnacceptableCredential, "a user's name must have 1 to %d bytes", maxSecurityName)
	case scram.HashOf(int8(r.Mechanism)) == nil:
		return protocol.Errorf(kerr.UnsupportedSaslMechanism, "unknown SCRAM mechanism %d", r.Mechanism)
	}
	return nil
}

func checkCredential(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) error {
	switch {
	case u.Iterations < scram.MinIterations || u.Iterations > scram.MaxIterations:
		return protocol.Errorf(kerr.UnacceptableCredential, "the iterations must be %d to %d", scram.MinIterations, scram.MaxIterations)
	case len(u.Salt) > maxSecurityName:
		return protocol.Errorf(kerr.UnacceptableCredential, "the salt is longer than %d bytes", maxSecurityName)
	case len(u.SaltedPassword) == 0:
		return protocol.Errorf(kerr.UnacceptableCredential, "the salted password is empty")
	}
	return nil
}
