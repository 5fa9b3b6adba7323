package manage

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	// scramIterations is the least that RFC 7677 advises, and the default of Kafka's tools.
	scramIterations = 4096
	// MaxPasswordBytes is the longest password that the tools take.
	MaxPasswordBytes = 4096
)

// SetPassword creates a user or changes the password, for both mechanisms. It sends a request for each, since an
// AlterUserScramCredentials request may name a user only once (KIP-554). login is the mechanism of the caller's own login, if any.
func SetPassword(ctx context.Context, admin *kadm.Client, name, password string, login kadm.ScramMechanism) error {
	for _, mechanism := range loginLast(login, kadm.ScramSha256, kadm.ScramSha512) {
		upsert := kadm.UpsertSCRAM{User: name, Mechanism: mechanism, Iterations: scramIterations, Password: password}
		altered, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{upsert})
		if err := cmp.Or(err, Refusal(altered[name].Err, altered[name].ErrMessage)); err != nil {
			return err
		}
	}
	return nil
}

// DeleteUser removes each of the credentials, as a user exists only through them.
func DeleteUser(ctx context.Context, admin *kadm.Client, user kadm.DescribedUserSCRAM, login kadm.ScramMechanism) error {
	var mechanisms []kadm.ScramMechanism
	for _, c := range user.CredInfos {
		mechanisms = append(mechanisms, c.Mechanism)
	}
	for _, mechanism := range loginLast(login, mechanisms...) {
		altered, err := admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: user.User, Mechanism: mechanism}}, nil)
		if err := cmp.Or(err, Refusal(altered[user.User].Err, altered[user.User].ErrMessage)); err != nil {
			return err
		}
	}
	return nil
}

// loginLast puts the mechanism that the caller logs in with at the end. If users change or delete their own credentials, they can then
// still log in for the last request.
func loginLast(login kadm.ScramMechanism, mechanisms ...kadm.ScramMechanism) []kadm.ScramMechanism {
	slices.Sort(mechanisms)
	if login != kadm.ScramSha512 {
		slices.Reverse(mechanisms)
	}
	return mechanisms
}
