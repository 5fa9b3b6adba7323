package api

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// writeAnywhere stands for TopicRules that add nothing to a write.
type writeAnywhere struct{ TopicRules }

func (writeAnywhere) AuthorizeWrite(auth.Caller, *image.Topic) error { return nil }

func TestTheGuardOfASuperUsersProduceAllocatesNothing(t *testing.T) {
	adminTest(t, func(f adminFixture) {
		f.Authorize, f.TopicRules = auth.NewAuthorizer([]string{"User:root"}, false).Authorize, writeAnywhere{}
		req := &kmsg.ProduceRequest{Version: 13, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{TopicID: f.create("t", 1).TopicID}}}
		request := &server.Request{Session: &server.Session{Principal: "User:root"}, Body: req}
		check := serveInline(3, 13, f.produce, caller.guardProduce).guard
		guarded := f.withGuard(check, func(context.Context, *server.Request) server.Reply {
			return server.Reply{}
		})
		f.expect("0 1", testing.AllocsPerRun(100, func() { guarded(f.t.Context(), request) }), len(req.Topics))
	})
}

func TestTokenRequestsAreRefusedAsByAKafkaWithoutASecretKey(t *testing.T) {
	forBob := &kmsg.CreateDelegationTokenRequest{OwnerPrincipalType: new("User"), OwnerPrincipalName: new("bob")}
	for principal, want := range map[string]string{auth.Anonymous: "64 bob ANONYMOUS -1", "User:alice": "61 bob alice 0"} {
		request := &server.Request{Session: &server.Session{Principal: principal}}
		resp := new(Handlers).createToken(t.Context(), request, forBob).(*kmsg.CreateDelegationTokenResponse)
		adminFixture{t: t}.expect(want, resp.ErrorCode, resp.PrincipalName, resp.TokenRequesterPrincipalName, resp.ExpiryTimestamp)
	}
}
