package auth

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

const topicType = kmsg.ACLResourceTypeTopic

// readableByScan judges a Read of a topic by alice at 10.0.0.1 from the definition, by looking at every ACL.
func readableByScan(img *image.Image, topic string, allowIfNoACL bool) bool {
	var ruled, allowed, denied bool
	for acl := range img.ACLs() {
		covers := acl.ResourceName == topic || acl.ResourceName == wildcard
		if acl.PatternType == kmsg.ACLResourcePatternTypePrefixed {
			covers = strings.HasPrefix(topic, acl.ResourceName)
		}
		if !covers || acl.ResourceType != topicType {
			continue
		}
		ruled = true
		if acl.Principal != "User:bob" && acl.Host != "10.0.0.2" && acl.Operation != Write {
			allowed = allowed || acl.Permission == kmsg.ACLPermissionTypeAllow
			denied = denied || acl.Permission == kmsg.ACLPermissionTypeDeny
		}
	}
	return !denied && (allowed || !ruled && allowIfNoACL)
}

func oneOf[T any](t *rapid.T, values ...T) T { return rapid.SampledFrom(values).Draw(t, "choice") }

func TestAuthorizerFollowsEveryChangeOfACLs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		allowIfNoACL := rapid.Bool().Draw(t, "allowIfNoACL")
		z, old, img := NewAuthorizer(nil, allowIfNoACL), image.Empty(), image.Empty()
		alice := Principal{Name: "User:alice", Host: netip.MustParseAddr("10.0.0.1")}
		for range 30 {
			record := &image.ACLRecord{ACL: image.ACL{
				ResourceType: oneOf(t, topicType, kmsg.ACLResourceTypeGroup), ResourceName: oneOf(t, "a", "ab", "b", wildcard),
				PatternType: oneOf(t, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed),
				Principal:   oneOf(t, "User:alice", "User:bob", anyPrincipal),
				Host:        oneOf(t, wildcard, "10.0.0.1", "10.0.0.1/32", "10.0.0.2"),
				Operation:   oneOf(t, Read, Write, kmsg.ACLOperationAll),
				Permission:  oneOf(t, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny),
			}}
			if img.ACLCount() > 0 && rapid.Bool().Draw(t, "remove") {
				record = &image.ACLRecord{ACL: oneOf(t, slices.Collect(img.ACLs())...), Removed: true}
			}
			var err error
			img, err = img.With(record)
			if err != nil {
				t.Fatal(err)
			}
			if rapid.Bool().Draw(t, "skipped") {
				continue
			}
			z.Update(old, img)
			old = img
			some := false
			for _, topic := range []string{"a", "ab", "ax", "abx", "b", "bx", "c", "*x"} {
				want := readableByScan(img, topic, allowIfNoACL)
				if got := z.Authorize(alice, Read, Topic(topic)); got != want {
					t.Fatalf("reading %s is allowed: %t, under %v", topic, got, slices.Collect(img.ACLs()))
				}
				some = some || want
			}
			if got := z.Authorize(alice, Read, AnyTopic()); got != some {
				t.Fatalf("reading some topic is allowed: %t, under %v", got, slices.Collect(img.ACLs()))
			}
		}
	})
}

func TestOnlySuperUsersAreAllowedEverything(t *testing.T) {
	z := NewAuthorizer([]string{"User:root"}, true)
	root, alice := Principal{Name: "User:root"}, Principal{Name: "User:alice"}
	if !z.Authorize(root, Read, Topic("t")) || z.Authorize(alice, Read, Topic("t")) || z.Authorize(alice, Write, AnyTopic()) {
		t.Error("before the ACLs are known, super users and nobody else should be allowed")
	}

	z.Update(image.Empty(), image.Empty())
	if !z.Authorize(alice, Read, Topic("t")) || z.Authorize(alice, Read, Everything()) || !z.Authorize(root, All, Everything()) {
		t.Error("allow.everyone.if.no.acl.found should open each named resource, and no more")
	}
	for _, principal := range []Principal{root, alice} {
		if n := testing.AllocsPerRun(10, func() { z.Authorize(principal, Read, Topic("t")) }); n != 0 {
			t.Errorf("a decision about %s takes %v allocations", principal.Name, n)
		}
	}
}

func TestChangeOfOneACLRebuildsNothing(t *testing.T) {
	grant := func(i int) image.Record {
		return &image.ACLRecord{ACL: image.ACL{
			ResourceType: topicType, ResourceName: fmt.Sprint("t", i), PatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:alice", Host: wildcard, Operation: Read, Permission: kmsg.ACLPermissionTypeAllow,
		}}
	}
	var records []image.Record
	for i := range 2000 {
		records = append(records, grant(i))
	}
	many, err := image.Empty().With(records...)
	if err != nil {
		t.Fatal(err)
	}
	z := NewAuthorizer(nil, false)
	z.Update(image.Empty(), many)
	allocations := testing.AllocsPerRun(10, func() {
		more, err := many.With(grant(-1))
		if err != nil {
			t.Fatal(err)
		}
		z.Update(many, more)
		z.Update(more, many)
	})
	if allocations > 300 {
		t.Errorf("adding and removing one ACL among %d takes %v allocations", len(records), allocations)
	}
}

func TestSettledACLsAreReadWithoutALockAndNeverChanged(t *testing.T) {
	grant := image.ACL{
		ResourceType: topicType, ResourceName: "t", PatternType: kmsg.ACLResourcePatternTypePrefixed,
		Principal: "User:alice", Host: wildcard, Operation: Read, Permission: kmsg.ACLPermissionTypeAllow,
	}
	granted, err := image.Empty().With(&image.ACLRecord{ACL: grant})
	if err != nil {
		t.Fatal(err)
	}
	z, alice := NewAuthorizer(nil, false), Principal{Name: "User:alice"}
	z.Update(image.Empty(), granted)
	for range 2 {
		z.Authorize(alice, Read, Topic("t1"))
	}

	settled := z.frozen.Load()
	if settled == nil {
		t.Fatal("the ACLs are not frozen after more decisions than there are ACLs")
	}
	z.mu.Lock()
	allowed := z.Authorize(alice, Read, Topic("t1"))
	z.mu.Unlock()

	z.Update(granted, image.Empty())
	if !allowed || z.Authorize(alice, Read, Topic("t1")) {
		t.Error("the grant should hold until it is removed, and no longer")
	}
	if !z.allows(settled, alice, Read, Topic("t1")) {
		t.Error("the change reached an index that a decision may still be reading")
	}
}
