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

// alterCredentials makes one change for each user. Kafka refuses a second, even for another mechanism.
func (a admin) alterCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	type change struct {
		record *image.CredentialRecord
		err    error
	}
	var changes []change
	for _, d := range req.Deletions {
		r := &image.CredentialRecord{User: d.Name, Mechanism: image.Mechanism(d.Mechanism)}
		err := checkCredentialName(r)
		if err == nil && a.img.Credential(r.User, r.Mechanism) == nil {
			err = protocol.Errorf(kerr.ResourceNotFound, "the user has no credential for that mechanism")
		}
		changes = append(changes, change{r, err})
	}
	for _, u := range req.Upsertions {
		r := &image.CredentialRecord{User: u.Name, Mechanism: image.Mechanism(u.Mechanism), Iterations: u.Iterations, Salt: slices.Clone(u.Salt)}
		err := cmp.Or(checkCredentialName(r), checkCredential(u))
		if err == nil {
			r.StoredKey, r.ServerKey = scram.HashOf(u.Mechanism).Keys(u.SaltedPassword)
		}
		changes = append(changes, change{r, err})
	}
	user := func(c change) string { return c.record.User }
	resp, twice := kmsg.NewPtrAlterUserSCRAMCredentialsResponse(), repeated(changes, user)
	for _, c := range firsts(changes, user) {
		if twice[user(c)] {
			c.err = protocol.Errorf(kerr.DuplicateResource, "a user's credentials cannot be altered twice in one request")
		} else if c.err == nil {
			c.err = a.setCredential(c.record)
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: user(c)}
		result.ErrorCode, result.ErrorMessage = Outcome(c.err)
		resp.Results = append(resp.Results, result)
	}
	return resp
}

func (a admin) setCredential(r *image.CredentialRecord) error {
	if err := checkRoom(a.img.CredentialCount(), "credentials"); err != nil && a.img.Credential(r.User, r.Mechanism) == nil {
		return err
	}
	if a.add(r); !a.img.Seeded() {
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
