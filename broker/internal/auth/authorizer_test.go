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

// readableByScan judges a Read of a topic by alice at 10.0.0.1 from the definition, by looking at every ACL.
func readableByScan(img *image.Image, topic string, allowIfNoACL bool) bool {
	var ruled, allowed, denied bool
	for acl := range img.ACLs() {
		covers := acl.ResourceName == topic || acl.ResourceName == wildcard
		if acl.PatternType == kmsg.ACLResourcePatternTypePrefixed {
			covers = strings.HasPrefix(topic, acl.ResourceName)
		}
		if !covers || acl.ResourceType != Topic {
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
		alice := z.For("User:alice", netip.MustParseAddr("10.0.0.1"))
		for range 30 {
			record := &image.ACLRecord{ACL: image.ACL{
				ResourceType: oneOf(t, Topic, Group), ResourceName: oneOf(t, "a", "ab", "b", wildcard),
				PatternType: oneOf(t, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed),
				Principal:   oneOf(t, "User:alice", "User:bob", everyone), Host: oneOf(t, wildcard, "10.0.0.1", "10.0.0.1/32", "10.0.0.2"),
				Operation:  oneOf(t, Read, Write, kmsg.ACLOperationAll),
				Permission: oneOf(t, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny),
			}}
			if img.ACLCount() > 0 && rapid.Bool().Draw(t, "remove") {
				record = &image.ACLRecord{ACL: oneOf(t, slices.Collect(img.ACLs())...), Removed: true}
			}
			var err error
			if img, err = img.With(record); err != nil {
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
				if got := alice.Allows(Read, Topic, topic); got != want {
					t.Fatalf("reading %s is allowed: %t, under %v", topic, got, slices.Collect(img.ACLs()))
				}
				some = some || want
			}
			if got := alice.AllowsSome(Read, Topic); got != some {
				t.Fatalf("reading some topic is allowed: %t, under %v", got, slices.Collect(img.ACLs()))
			}
		}
	})
}

func TestChangeOfOneACLRebuildsNothing(t *testing.T) {
	grant := func(i int) image.Record {
		return &image.ACLRecord{ACL: image.ACL{
			ResourceType: Topic, ResourceName: fmt.Sprint("t", i), PatternType: kmsg.ACLResourcePatternTypeLiteral,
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
