package api

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func withACL(line *zerolog.Event, acl image.ACL) *zerolog.Event {
	return line.Str("principal", acl.Principal).Str("host", acl.Host).Stringer("permission", acl.Permission).
		Stringer("operation", acl.Operation).Stringer("resource_type", acl.ResourceType).Str("resource", acl.ResourceName).
		Stringer("pattern", acl.PatternType)
}

func logCreateACLs(l changeLog, req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) {
	for i, result := range resp.Results {
		c := req.Creations[i]
		withACL(l.entry(result.ErrorCode), image.ACL{
			ResourceType: c.ResourceType, ResourceName: c.ResourceName, PatternType: c.ResourcePatternType,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}).Msg("created an ACL")
	}
}

func logDeleteACLs(l changeLog, req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) {
	logged := map[image.ACL]bool{} // Several filters may match one ACL.
	for i, result := range resp.Results {
		if result.ErrorCode != 0 {
			l.entry(result.ErrorCode).Interface("filter", req.Filters[i]).Msg("deleted the ACLs that match a filter")
		}
		for _, m := range result.MatchingACLs {
			acl := image.ACL{
				ResourceType: m.ResourceType, ResourceName: m.ResourceName, PatternType: m.ResourcePatternType,
				Principal: m.Principal, Host: m.Host, Operation: m.Operation, Permission: m.PermissionType,
			}
			if !logged[acl] {
				logged[acl] = true
				withACL(l.entry(m.ErrorCode), acl).Msg("deleted an ACL")
			}
		}
	}
}

func logAlterCredentials(l changeLog, req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) {
	results := keyed(resp.Results, func(r kmsg.AlterUserSCRAMCredentialsResponseResult) string { return r.User })
	entry := func(user string, mechanism int8) *zerolog.Event {
		return l.entry(results[user].ErrorCode).Str("principal", auth.UserPrefix+user).
			Str("mechanism", auth.ScramName(image.Mechanism(mechanism)))
	}
	for _, d := range req.Deletions {
		entry(d.Name, d.Mechanism).Msg("deleted a user's credential")
	}
	for _, u := range req.Upsertions {
		entry(u.Name, u.Mechanism).Msg("set a user's password")
	}
}

// describeQuotaEntity gives the same text for an entity of a request and of its response.
func describeQuotaEntity[Part kmsg.AlterClientQuotasRequestEntryEntity | kmsg.AlterClientQuotasResponseEntryEntity](parts []Part) string {
	var names []string
	for _, p := range parts {
		part, name := kmsg.AlterClientQuotasRequestEntryEntity(p), "<default>"
		if part.Name != nil {
			name = strconv.Quote(*part.Name)
		}
		names = append(names, part.Type+"="+name)
	}
	slices.Sort(names)
	return strings.Join(names, ",")
}

func logAlterQuotas(l changeLog, req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse) {
	if req.ValidateOnly {
		return
	}
	asked := keyed(req.Entries, func(e kmsg.AlterClientQuotasRequestEntry) string { return describeQuotaEntity(e.Entity) })
	for _, result := range resp.Entries {
		entity := describeQuotaEntity(result.Entity)
		var quotas []string
		for _, op := range asked[entity].Ops {
			if op.Remove {
				quotas = append(quotas, op.Key+" unset")
			} else {
				quotas = append(quotas, fmt.Sprintf("%s=%.0f", op.Key, op.Value))
			}
		}
		l.entry(result.ErrorCode).Str("entity", entity).Strs("quotas", quotas).Msg("altered quotas")
	}
}
