package controller

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

func readGrant(topic, principal string, pattern kmsg.ACLResourcePatternType) image.ACL {
	return image.ACL{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: topic, PatternType: pattern,
		Principal: principal, Host: "*", Operation: kmsg.ACLOperationRead, Permission: kmsg.ACLPermissionTypeAllow,
	}
}

func filterFor(name, principal *string, pattern kmsg.ACLResourcePatternType) kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourceName: name, ResourcePatternType: pattern,
		Principal: principal, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func TestACLFiltersFindWhatAScanFinds(t *testing.T) {
	names := rapid.SampledFrom([]string{"*", "*a", "a", "ab", "abc", "b"})
	principals := rapid.SampledFrom([]string{"User:a", "User:b", "User:*"})
	patterns := []kmsg.ACLResourcePatternType{
		kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed,
		kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch,
	}
	rapid.Check(t, func(t *rapid.T) {
		img := image.Empty()
		for range 40 {
			acl := readGrant(names.Draw(t, "name"), principals.Draw(t, "principal"), rapid.SampledFrom(patterns[:2]).Draw(t, "pattern"))
			var err error
			img, err = img.With(&image.ACLRecord{ACL: acl, Removed: rapid.Bool().Draw(t, "removed")})
			if err != nil {
				t.Fatal(err)
			}
			f := filterFor(rapid.Ptr(names, true).Draw(t, "name"), rapid.Ptr(principals, true).Draw(t, "principal"),
				rapid.SampledFrom(patterns).Draw(t, "pattern"))
			want, _ := MatchingACLs(img, filterFor(nil, nil, kmsg.ACLResourcePatternTypeAny))
			want = slices.DeleteFunc(want, func(acl image.ACL) bool {
				return !matchesResource(&f, &acl) || !matchesOptional(f.Principal, acl.Principal)
			})
			if got, err := MatchingACLs(img, f); err != nil || !slices.Equal(got, want) {
				t.Fatalf("got %v, %v; want %v", got, err, want)
			}
		}
	})
}

func TestACLFiltersPassOverOtherResourcesAndPrincipals(t *testing.T) {
	const side = 30
	var records []image.Record
	for i := range side * side {
		acl := readGrant(fmt.Sprint("t", i/side), fmt.Sprint("User:", i%side), kmsg.ACLResourcePatternTypeLiteral)
		records = append(records, &image.ACLRecord{ACL: acl})
	}
	img, err := image.Empty().With(records...)
	if err != nil {
		t.Fatal(err)
	}
	for i, c := range []struct {
		filter kmsg.DeleteACLsRequestFilter
		want   int
	}{
		{filterFor(new("t7"), new("User:7"), kmsg.ACLResourcePatternTypeLiteral), 1},
		{filterFor(new("t7"), nil, kmsg.ACLResourcePatternTypeMatch), side},
		{filterFor(nil, new("User:7"), kmsg.ACLResourcePatternTypeAny), side},
	} {
		if got := len(slices.Collect(candidateACLs(img, &c.filter))); got != c.want {
			t.Errorf("filter %d looks at %d ACLs, want %d", i, got, c.want)
		}
	}
}
