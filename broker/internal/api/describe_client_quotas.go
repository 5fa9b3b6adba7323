package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// quotaFilter is the components of a request by their entity types.
type quotaFilter map[string]*kmsg.DescribeClientQuotasRequestComponent

// describeClientQuotas serves DescribeClientQuotas (KIP-546).
func (h *Handlers) describeClientQuotas(_ context.Context, _ *server.Request, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	filter, err := parseQuotaFilter(req.Components)
	if err != nil {
		return failDescribeClientQuotas(req, err)
	}

	// The list is null only after an error.
	resp := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	for quota := range h.Images.Current().Quotas() {
		if filter.matches(quota.Entity, req.Strict) {
			resp.Entries = append(resp.Entries, encodeQuota(quota))
		}
	}
	return resp
}

func parseQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) (quotaFilter, error) {
	filter := quotaFilter{}
	for _, component := range components {
		entityType := component.EntityType
		knownType := slices.Contains([]string{controller.UserEntity, controller.ClientIDEntity, controller.IPEntity}, entityType)
		knownMatch := kmsg.QuotasMatchTypeExact <= component.MatchType && component.MatchType <= kmsg.QuotasMatchTypeAny
		needsName, hasName := component.MatchType == kmsg.QuotasMatchTypeExact, component.Match != nil
		switch {
		case entityType == "" || filter[entityType] != nil:
			return nil, protocol.Errorf(kerr.InvalidRequest, "an entity type is empty or appears twice")
		case !knownType:
			return nil, protocol.Errorf(kerr.UnsupportedVersion, "unknown entity type %q", entityType)
		case !knownMatch || needsName != hasName:
			return nil, protocol.Errorf(kerr.InvalidRequest, "an exact match needs a name, and no other kind takes one")
		}
		if entityType == controller.IPEntity && hasName {
			if canonical, valid := controller.CanonicalIP(*component.Match); valid {
				component.Match = &canonical
			}
		}
		filter[entityType] = &component
	}

	if filter[controller.IPEntity] != nil && len(filter) > 1 {
		return nil, protocol.Errorf(kerr.InvalidRequest, "ip cannot be combined with another entity type")
	}
	return filter, nil
}

// matches reports whether the filter selects an entity. A strict filter passes over entities with a part that it does not mention.
func (f quotaFilter) matches(entity image.QuotaEntity, strict bool) bool {
	return f.matchesPart(controller.IPEntity, entity.IP, strict) &&
		f.matchesPart(controller.UserEntity, entity.User, strict) &&
		f.matchesPart(controller.ClientIDEntity, entity.ClientID, strict)
}

func (f quotaFilter) matchesPart(entityType string, part image.EntityName, strict bool) bool {
	component := f[entityType]
	switch {
	case component == nil:
		return !strict || part.Kind == image.EntityAbsent
	case component.MatchType == kmsg.QuotasMatchTypeExact:
		return part == image.EntityName{Kind: image.EntityNamed, Name: *component.Match}
	case component.MatchType == kmsg.QuotasMatchTypeDefault:
		return part.Kind == image.EntityDefault
	}
	return part.Kind != image.EntityAbsent
}

func encodeQuota(quota *image.QuotaRecord) (entry kmsg.DescribeClientQuotasResponseEntry) {
	addPart := func(entityType string, part image.EntityName) {
		switch part.Kind {
		case image.EntityNamed:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: &part.Name})
		case image.EntityDefault:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType})
		}
	}
	addPart(controller.UserEntity, quota.Entity.User)
	addPart(controller.ClientIDEntity, quota.Entity.ClientID)
	addPart(controller.IPEntity, quota.Entity.IP)

	for _, key := range image.QuotaKeys() {
		if rate := quota.Rate(key); rate != 0 {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: rate})
		}
	}
	return entry
}

// guardDescribeClientQuotas requires DescribeConfigs on the cluster.
func (c caller) guardDescribeClientQuotas(req *kmsg.DescribeClientQuotasRequest) verdict {
	return refuseIf(c.checkCluster(auth.DescribeConfigs), req, failDescribeClientQuotas)
}

func failDescribeClientQuotas(req *kmsg.DescribeClientQuotasRequest, err error) kmsg.Response {
	return &kmsg.DescribeClientQuotasResponse{Version: req.Version, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}
