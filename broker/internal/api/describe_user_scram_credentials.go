package api

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// describeCredentials serves DescribeUserScramCredentials (KIP-554). A request that names no user asks for all.
func (h *Handlers) describeCredentials(_ context.Context, _ *server.Request, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	img := h.Images.Current()
	mentions := map[string]int{}
	for _, user := range req.Users {
		mentions[user.Name]++
	}
	if len(req.Users) == 0 {
		for credential := range img.Credentials() {
			mentions[credential.User] = 1
		}
	}

	resp := req.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	for _, user := range slices.Sorted(maps.Keys(mentions)) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user}
		infos := credentialInfos(img, user)
		switch {
		case mentions[user] > 1:
			result.ErrorCode, result.ErrorMessage = kerr.DuplicateResource.Code, new("the user is named twice")
		case len(infos) == 0:
			result.ErrorCode, result.ErrorMessage = kerr.ResourceNotFound.Code, new("the user has no credentials")
		default:
			result.CredentialInfos = infos
		}
		resp.Results = append(resp.Results, result)
	}
	return resp
}

// credentialInfos returns what may be shown of a user's credentials, which is neither their salts nor their keys.
func credentialInfos(img *image.Image, user string) (infos []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo) {
	for _, mechanism := range []image.Mechanism{image.ScramSHA256, image.ScramSHA512} {
		if credential := img.Credential(user, mechanism); credential != nil {
			infos = append(infos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
				Mechanism: int8(mechanism), Iterations: credential.Iterations,
			})
		}
	}
	return infos
}

// guardDescribeCredentials requires Describe on the cluster. As in Kafka, a refusal has one nameless result for each user.
func (c caller) guardDescribeCredentials(req *kmsg.DescribeUserSCRAMCredentialsRequest) verdict {
	err := c.checkCluster(auth.Describe)
	if err == nil {
		return allow()
	}

	code, message := codeAndMessage(err)
	results := slices.Repeat([]kmsg.DescribeUserSCRAMCredentialsResponseResult{{ErrorCode: code, ErrorMessage: message}}, len(req.Users))
	return refuse(&kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: code, ErrorMessage: message, Results: results})
}
