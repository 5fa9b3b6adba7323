package api

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// describeCredentials serves DescribeUserScramCredentials v0. No users means all.
func (h *Handlers) describeCredentials(_ context.Context, _ *server.Request, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	img, asked := h.Images.Current(), map[string]int{}
	for _, user := range req.Users {
		asked[user.Name]++
	}
	if len(asked) == 0 {
		for c := range img.Credentials() {
			asked[c.User] = 1
		}
	}
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	for _, user := range slices.Sorted(maps.Keys(asked)) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user}
		for _, mechanism := range []image.Mechanism{image.ScramSHA256, image.ScramSHA512} {
			if c := img.Credential(user, mechanism); c != nil && asked[user] == 1 {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(mechanism), Iterations: c.Iterations})
			}
		}
		if asked[user] > 1 {
			result.ErrorCode, result.ErrorMessage = kerr.DuplicateResource.Code, new("the user is named twice")
		} else if result.CredentialInfos == nil {
			result.ErrorCode, result.ErrorMessage = kerr.ResourceNotFound.Code, new("the user has no credentials")
		}
		resp.Results = append(resp.Results, result)
	}
	return resp
}

// alterCredentials serves AlterUserScramCredentials v0.
func (h *Handlers) alterCredentials(ctx context.Context, r *server.Request, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	r.AltersUsers.Store(true)
	defer r.AltersUsers.Store(false)
	return forwardOr(ctx, h, req, failAlterCredentials)
}

func failAlterCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest, err error) kmsg.Response {
	var users []string
	for _, d := range req.Deletions {
		users = append(users, d.Name)
	}
	for _, u := range req.Upsertions {
		users = append(users, u.Name)
	}
	slices.Sort(users)
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	code, message := controller.Outcome(err)
	for _, user := range slices.Compact(users) {
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code, ErrorMessage: message})
	}
	return resp
}
