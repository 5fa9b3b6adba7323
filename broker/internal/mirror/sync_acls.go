package mirror

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/pattern"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// aclsPerRequest bounds a request to the controller.
const aclsPerRequest = 1000

func readACLs(ctx context.Context, s *source, client *kgo.Client) (acls []image.ACL, err error) {
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType, req.ResourcePatternType = kmsg.ACLResourceTypeAny, kmsg.ACLResourcePatternTypeAny
	req.Operation, req.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	resp, err := ask[*kmsg.DescribeACLsResponse](ctx, s, client, req)
	if err != nil {
		return nil, err
	}
	for _, resource := range resp.Resources {
		for _, entry := range resource.ACLs {
			acls = append(acls, image.ACL{
				ResourceType: resource.ResourceType, ResourceName: resource.ResourceName, PatternType: resource.ResourcePatternType,
				Principal: entry.Principal, Host: entry.Host, Operation: entry.Operation, Permission: entry.PermissionType,
			})
		}
	}
	return acls, sourceError(resp.ErrorCode)
}

// copyACLs adds the source's ACLs that bear on the mirror's topics and groups, and removes those of its own that the source has
// dropped. Topics lists those that are being copied, or are about to be.
func (s *topicSync) copyACLs(ctx context.Context, topics []string) error {
	acls, err := readACLs(ctx, s.source, s.view.client)
	if err != nil {
		return err
	}
	wanted, err := s.selectACLs(ctx, acls, topics)
	if err != nil {
		return err
	}

	// Denials go first, so that no request gets more rights for a moment than the source gives it.
	var denials, grants, dropped []private.MirroredACL
	for _, acl := range acls {
		switch {
		case !wanted[acl] || s.img.HasACL(acl) || s.isFrozen(acl):
		case acl.Permission == kmsg.ACLPermissionTypeDeny:
			denials = append(denials, private.MirroredACL(acl))
		default:
			grants = append(grants, private.MirroredACL(acl))
		}
	}
	onSource := make(map[image.ACL]bool, len(acls))
	for _, acl := range acls {
		onSource[acl] = true
	}
	for acl := range s.img.MirroredACLs(s.mirror.Name) {
		if !onSource[acl] && !s.isFrozen(acl) {
			dropped = append(dropped, private.MirroredACL(acl))
		}
	}
	return s.sendACLs(ctx, append(denials, grants...), dropped)
}

func (s *topicSync) sendACLs(ctx context.Context, added, dropped []private.MirroredACL) error {
	problemsBefore := len(s.problems)
	for len(added)+len(dropped) > 0 {
		found := private.MirrorFindings{AddACLs: added[:min(len(added), aclsPerRequest)]}
		added = added[len(found.AddACLs):]
		if len(added) == 0 {
			found.RemoveACLs = dropped[:min(len(dropped), aclsPerRequest)]
			dropped = dropped[len(found.RemoveACLs):]
		}
		if err := s.send(ctx, found); err != nil {
			return err
		}
	}
	if len(s.problems) > problemsBefore {
		return errors.New("the controller has refused some")
	}
	return nil
}

// isFrozen reports whether an ACL is about one topic alone, which is here and is not, or no longer, this mirror's copy. Such a
// topic's rules are this cluster's business.
func (s *topicSync) isFrozen(acl image.ACL) bool {
	if acl.ResourceType != kmsg.ACLResourceTypeTopic || acl.PatternType != kmsg.ACLResourcePatternTypeLiteral {
		return false
	}
	here := s.img.Topic(acl.ResourceName)
	return here != nil && (here.Mirror == nil || here.Mirror.Mirror != s.mirror.Name || !here.Mirror.State.IsCopy())
}

// selectACLs picks the ACLs on the mirror's topics and groups. Their principals also get what they need to produce to them: their ACLs
// on transactional IDs, and IdempotentWrite. No other right on the cluster is copied.
func (s *topicSync) selectACLs(ctx context.Context, acls []image.ACL, topics []string) (map[image.ACL]bool, error) {
	for _, t := range s.img.MirroredTopics(s.mirror.Name) {
		topics = append(topics, t.Name)
	}
	slices.Sort(topics)
	groups, groupNames, err := s.groupsForACLs(ctx)
	if err != nil {
		return nil, err
	}

	wanted, principals := map[image.ACL]bool{}, map[string]bool{}
	for _, acl := range acls {
		onTopic := acl.ResourceType == kmsg.ACLResourceTypeTopic && covers(acl, s.topics, topics)
		onGroup := acl.ResourceType == kmsg.ACLResourceTypeGroup && s.mirror.Groups != "" && covers(acl, groups, groupNames)
		if onTopic || onGroup {
			wanted[acl], principals[acl.Principal] = true, true
		}
	}
	for _, acl := range acls {
		idempotentWrite := acl.ResourceType == kmsg.ACLResourceTypeCluster && acl.Operation == kmsg.ACLOperationIdempotentWrite
		concerned := principals[acl.Principal] || principals["User:*"] || acl.Principal == "User:*"
		if concerned && (idempotentWrite || acl.ResourceType == kmsg.ACLResourceTypeTransactionalId) {
			wanted[acl] = true
		}
	}
	return wanted, nil
}

// groupsForACLs returns the mirror's pattern of groups, and the sorted names of the source's groups that match it.
func (s *topicSync) groupsForACLs(ctx context.Context) (groups pattern.Pattern, names []string, err error) {
	groups, err = pattern.Compile(s.mirror.Groups)
	if err != nil || s.mirror.Groups == "" {
		return groups, nil, err
	}
	listed, err := listGroups(ctx, s.source, s.view.client, groups)
	for _, g := range listed {
		names = append(names, g.Group)
	}
	return groups, names, err
}

// covers reports whether an ACL applies to a name that matches. Names holds those that exist, sorted.
func covers(acl image.ACL, matching pattern.Pattern, names []string) bool {
	if acl.PatternType != kmsg.ACLResourcePatternTypePrefixed {
		return acl.ResourceName == "*" || matching.Matches(acl.ResourceName)
	}
	i, _ := slices.BinarySearch(names, acl.ResourceName)
	return i < len(names) && strings.HasPrefix(names[i], acl.ResourceName) || matching.Matches(acl.ResourceName)
}
