package security

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRules(t *testing.T) {
	t.Parallel()
	for _, open := range []string{"false", "true"} {
		addr := cluster(t, 1, withACLs(settings{"allow.everyone.if.no.acl.found": open})).Addr()
		admin := client(t, addr, as("admin"))
		createTopics(t, admin, "literal", "team-a", "team-secret", "everyone", "here", "elsewhere", "range", "bobs", "unruled")
		grant(t, admin, allow("alice", kadm.OpWrite).Topics("literal"))
		grant(t, admin, allow("alice", kadm.OpAll).Topics("team-").ResourcePatternType(kadm.ACLPatternPrefixed))
		grant(t, admin,
			kadm.NewACLs().Deny("User:alice").Operations(kadm.OpAll).Topics("team-secret").ResourcePatternType(kadm.ACLPatternLiteral))
		grant(t, admin, allow("*", kadm.OpDescribe).Topics("everyone"))
		grant(t, admin, allow("alice", kadm.OpRead).Topics("here").AllowHosts("127.0.0.1"))
		grant(t, admin, allow("alice", kadm.OpRead).Topics("elsewhere").AllowHosts("192.0.2.1"))
		grant(t, admin, allow("alice", kadm.OpRead).Topics("range").AllowHosts("127.0.0.0/8"))
		grant(t, admin, allow("bob", kadm.OpRead).Topics("bobs"))

		want := []string{"everyone", "here", "literal", "range", "team-a"}
		if open == "true" {
			want = append(want, "unruled")
		}
		alice := client(t, addr, as("alice"))
		if got := must(kadm.NewClient(alice).ListTopics(bounded(t))).Names(); !slices.Equal(got, want) {
			t.Errorf("open=%s: alice sees %v, want %v", open, got, want)
		}
		check(t, produce(t, alice, "literal", "x"))
		wantError(t, "writing with Read", produce(t, alice, "here", "x"), kerr.TopicAuthorizationFailed)
		req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("literal")}}, IncludeTopicAuthorizedOperations: true}
		if got := must(req.RequestWith(bounded(t), alice)).Topics[0].AuthorizedOperations; got != 1<<kadm.OpWrite|1<<kadm.OpDescribe {
			t.Errorf("authorized operations %b", got)
		}
	}
}

func TestRightsChangeOnOpenConnections(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(nil)).Addr()
	admin := client(t, addr, as("admin"))
	createTopics(t, admin, "orders")
	check(t, produce(t, admin, "orders", "first"))
	grant(t, admin, allow("alice", kadm.OpRead, kadm.OpDescribe).Topics("orders").Groups("g"))
	alice := client(t, addr, as("alice"), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("g"), kgo.DisableAutoCommit())
	if got, err := consume(t, alice); got != "first" {
		t.Fatalf("read %q, %v", got, err)
	}
	check(t, alice.CommitUncommittedOffsets(bounded(t)))
	deleted := must(kadm.NewClient(admin).DeleteACLs(bounded(t), allow("alice", kadm.OpRead).AllowHosts().Topics("orders")))
	if len(deleted[0].Deleted) != 1 {
		t.Fatalf("deleted %+v", deleted)
	}
	check(t, produce(t, admin, "orders", "second"))
	_, err := consume(t, alice)
	wantError(t, "reading on in the same fetch session", err, kerr.TopicAuthorizationFailed)
}

func TestFindingACoordinatorWithoutRightsCreatesNoTopic(t *testing.T) {
	t.Parallel()
	addr := cluster(t, 1, withACLs(nil)).Addr()
	alice := dialAs(t, addr, "alice")
	alice.ask(&kmsg.FindCoordinatorRequest{Version: 4})
	found := alice.ask(&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{"g"}}).(*kmsg.FindCoordinatorResponse)
	wantCode(t, "finding a group", found.Coordinators[0].ErrorCode, kerr.GroupAuthorizationFailed)
	if topics := dialAs(t, addr, "admin").ask(&kmsg.MetadataRequest{Version: 1}).(*kmsg.MetadataResponse).Topics; len(topics) != 0 {
		t.Errorf("%s was created", *topics[0].Topic)
	}
}

func TestACLAPIs(t *testing.T) {
	t.Parallel()
	c := cluster(t, 1, withACLs(nil))
	admin, ctx := client(t, c.Addr(), as("admin")), bounded(t)
	grant(t, admin, allow("alice", kadm.OpRead).Topics("ab", "*", "other").Groups("ab"))
	grant(t, admin, allow("alice", kadm.OpRead).Topics("ab", "a", "abc").ResourcePatternType(kadm.ACLPatternPrefixed))
	grant(t, admin, allow("alice", kadm.OpRead).Topics("ab"))
	c.Node(1).Restart()
	for pattern, want := range map[kadm.ACLPattern]int{
		kadm.ACLPatternLiteral: 1, kadm.ACLPatternPrefixed: 1, kadm.ACLPatternAny: 2, kadm.ACLPatternMatch: 4,
	} {
		req := everyACL()
		req.ResourceType, req.ResourceName, req.ResourcePatternType = kmsg.ACLResourceTypeTopic, new("ab"), pattern
		if got := countACLs(must(req.RequestWith(ctx, admin))); got != want {
			t.Errorf("%v selects %d ACLs, want %d", pattern, got, want)
		}
	}
	type creation = kmsg.CreateACLsRequestCreation
	for name, spoil := range map[string]func(*creation){
		"empty name": func(c *creation) { c.ResourceName = "" }, "bare principal": func(c *creation) { c.Principal = "alice" },
		"any resource":      func(c *creation) { c.ResourceType = kmsg.ACLResourceTypeAny },
		"unknown resource":  func(c *creation) { c.ResourceType = 100 },
		"misnamed cluster":  func(c *creation) { c.ResourceType = kmsg.ACLResourceTypeCluster },
		"bad range":         func(c *creation) { c.Host = "a/8" },
		"match":             func(c *creation) { c.ResourcePatternType = kadm.ACLPatternMatch },
		"unknown operation": func(c *creation) { c.Operation = -1 },
	} {
		acl := creation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "t", ResourcePatternType: kadm.ACLPatternLiteral,
			Principal: "User:a", Host: "*", Operation: kadm.OpRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
		spoil(&acl)
		wantCode(t, name, must((&kmsg.CreateACLsRequest{Creations: []creation{acl}}).RequestWith(ctx, admin)).Results[0].ErrorCode,
			kerr.InvalidRequest)
	}
	if got := countACLs(must(everyACL().RequestWith(ctx, admin))); got != 7 {
		t.Errorf("%d ACLs, want 7", got)
	}
	wantCode(t, "no authorizer", must(everyACL().RequestWith(ctx, client(t, cluster(t, 1, nil).Addr()))).ErrorCode, kerr.SecurityDisabled)
}
