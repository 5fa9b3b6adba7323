package api

import (
	"context"
	"slices"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// alterCredentials serves AlterUserScramCredentials (KIP-554).
func (h *Handlers) alterCredentials(ctx context.Context, r *server.Request, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	// The caller may be deleting its own user, which would otherwise close the connection before the reply has gone out.
	r.AltersUsers.Store(true)
	defer r.AltersUsers.Store(false)
	return forwardOrFail(ctx, h, req, failAlterCredentials)
}

// guardAlterCredentials requires Alter on the cluster.
func (c caller) guardAlterCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest) verdict {
	return refuseIf(c.checkCluster(auth.Alter), req, failAlterCredentials)
}

// failAlterCredentials gives one result for each user, however many changes name it.
func failAlterCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest, err error) kmsg.Response {
	var users []string
	for _, deletion := range req.Deletions {
		users = append(users, deletion.Name)
	}
	for _, upsertion := range req.Upsertions {
		users = append(users, upsertion.Name)
	}
	slices.Sort(users)

	code, message := controller.Outcome(err)
	results := mapSlice(slices.Compact(users), func(user string) kmsg.AlterUserSCRAMCredentialsResponseResult {
		return kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code, ErrorMessage: message}
	})
	return &kmsg.AlterUserSCRAMCredentialsResponse{Results: results}
}

func logAlterCredentials(changes changeLog, req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) {
	results := indexBy(resp.Results, func(result kmsg.AlterUserSCRAMCredentialsResponseResult) string { return result.User })
	entry := func(user string, mechanism int8) *zerolog.Event {
		return changes.entry(results[user].ErrorCode).Str("principal", auth.UserPrefix+user).
			Str("mechanism", auth.ScramName(image.Mechanism(mechanism)))
	}

	for _, deletion := range req.Deletions {
		entry(deletion.Name, deletion.Mechanism).Msg("deleted a user's credential")
	}
	for _, upsertion := range req.Upsertions {
		entry(upsertion.Name, upsertion.Mechanism).Msg("set a user's password")
	}
}
