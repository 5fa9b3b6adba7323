package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// ipEntity can be asked about, but never has a quota.
const ipEntity = "ip"

type quotaFilter map[string]*kmsg.DescribeClientQuotasRequestComponent

// describeClientQuotas serves v0-1.
func (h *Handlers) describeClientQuotas(_ context.Context, _ *server.Request, req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	filter, err := parseQuotaFilter(req.Components)
	if err != nil {
		return refuseIf(req, err).refusal
	}
	resp := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
	for q := range h.Images.Current().Quotas() {
		if filter[ipEntity] == nil && selects(filter[controller.UserEntity], q.Entity.User, req.Strict) &&
			selects(filter[controller.ClientIDEntity], q.Entity.ClientID, req.Strict) {
			resp.Entries = append(resp.Entries, describeQuota(q))
		}
	}
	return resp
}

func parseQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) (quotaFilter, error) {
	filter := quotaFilter{}
	for _, c := range components {
		switch {
		case c.EntityType == "" || filter[c.EntityType] != nil:
			return nil, protocol.Errorf(kerr.InvalidRequest, "an entity type is empty or appears twice")
		case c.EntityType != controller.UserEntity && c.EntityType != controller.ClientIDEntity && c.EntityType != ipEntity:
			return nil, protocol.Errorf(kerr.UnsupportedVersion, "unknown entity type %q", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny || (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return nil, protocol.Errorf(kerr.InvalidRequest, "an exact match needs a name, and no other kind takes one")
		}
		filter[c.EntityType] = &c
	}
	if filter[ipEntity] != nil && len(filter) > 1 {
		return nil, protocol.Errorf(kerr.InvalidRequest, "ip cannot be combined with another entity type")
	}
	return filter, nil
}

func selects(c *kmsg.DescribeClientQuotasRequestComponent, half image.EntityName, strict bool) bool {
	switch {
	case c == nil:
		return !strict || half.Kind == image.EntityAbsent
	case c.MatchType == kmsg.QuotasMatchTypeExact:
		return half == image.EntityName{Kind: image.EntityNamed, Name: *c.Match}
	case c.MatchType == kmsg.QuotasMatchTypeDefault:
		return half.Kind == image.EntityDefault
	}
	return half.Kind != image.EntityAbsent
}

func describeQuota(q *image.QuotaRecord) (entry kmsg.DescribeClientQuotasResponseEntry) {
	name := func(kind string, half image.EntityName) {
		switch half.Kind {
		case image.EntityNamed:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: kind, Name: &half.Name})
		case image.EntityDefault:
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: kind})
		}
	}
	value := func(key string, rate int64) {
		if rate != 0 {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: float64(rate)})
		}
	}
	name(controller.UserEntity, q.Entity.User)
	name(controller.ClientIDEntity, q.Entity.ClientID)
	value(image.ConsumerByteRate, q.ConsumerByteRate)
	value(image.ProducerByteRate, q.ProducerByteRate)
	return entry
}

// alterClientQuotas serves v0-1.
func (h *Handlers) alterClientQuotas(ctx context.Context, _ *server.Request, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	return forwardOr(ctx, h, req, failAlterClientQuotas)
}

func failAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, err error) kmsg.Response {
	resp := kmsg.NewPtrAlterClientQuotasResponse()
	for _, entry := range req.Entries {
		resp.Entries = append(resp.Entries, controller.QuotaResult(entry, err))
	}
	return resp
}
