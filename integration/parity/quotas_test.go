//go:build parity

package parity

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type quotaEntity = []kmsg.AlterClientQuotasRequestEntryEntity

// entity is the default of its type if name is nil.
func entity(entityType string, name *string) quotaEntity {
	return quotaEntity{{Type: entityType, Name: name}}
}

func setQuota(e quotaEntity, key string, value float64) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{
		{Entity: e, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value}}},
	}}
}

func component(entityType string, match kmsg.QuotasMatchType, name *string) kmsg.DescribeClientQuotasRequestComponent {
	return kmsg.DescribeClientQuotasRequestComponent{EntityType: entityType, MatchType: match, Match: name}
}

func describeQuotas(strict bool, components ...kmsg.DescribeClientQuotasRequestComponent) *kmsg.DescribeClientQuotasRequest {
	return &kmsg.DescribeClientQuotasRequest{Components: components, Strict: strict}
}

func managingQuotas(s *script) {
	type request = kmsg.AlterClientQuotasRequest
	const produce, consume, exact, byDefault, anyName = "producer_byte_rate", "consumer_byte_rate", 0, 1, 2
	u, c := new(s.name("u")), new(s.name("c"))
	user, own := entity("user", u), component("user", exact, u)
	try := func(label string, req *request) {
		s.do(label, req)
		s.must("after "+label, describeQuotas(false, own))
	}
	try("user", setQuota(user, produce, 1000))
	try("second key", setQuota(user, consume, 2000))
	try("user and client", setQuota(slices.Concat(user, entity("client-id", c)), produce, 3000))
	try("user and default client", setQuota(slices.Concat(user, entity("client-id", nil)), produce, 4000))
	try("client", setQuota(entity("client-id", c), produce, 5000))
	for i, req := range []*kmsg.DescribeClientQuotasRequest{
		describeQuotas(true, own), describeQuotas(false, component("client-id", exact, c)),
		describeQuotas(true, component("client-id", exact, c)),
		describeQuotas(true, own, component("client-id", byDefault, nil)), describeQuotas(true, own, component("client-id", anyName, nil)),
		describeQuotas(true), describeQuotas(false, own, own), describeQuotas(false, component("user", exact, nil)),
		describeQuotas(false, component("user", byDefault, u)), describeQuotas(false, component("user", anyName, u)),
		describeQuotas(false, component("user", 9, u)), describeQuotas(false, component("nonsense", exact, u)),
		describeQuotas(false, component("", exact, u)), describeQuotas(false, own, component("ip", anyName, nil)),
		describeQuotas(false, component("ip", exact, new("192.0.2.1"))),
	} {
		s.do(fmt.Sprint("filter ", i), req)
	}
	for _, value := range []float64{0, -1, 1.5, 1e30} {
		try(fmt.Sprint("value ", value), setQuota(user, produce, value))
	}
	try("unknown key", setQuota(user, "nonsense", 1))
	try("a key for addresses", setQuota(user, "connection_creation_rate", 1))
	try("no entity", setQuota(nil, produce, 1))
	try("unknown entity", setQuota(entity("nonsense", u), produce, 1))
	try("no name", with(setQuota(entity("user", new("")), produce, 1), func(r *request) { r.ValidateOnly = true }))
	try("type twice", setQuota(slices.Concat(user, user), produce, 1000))
	try("user and address", setQuota(slices.Concat(user, entity("ip", new("192.0.2.1"))), produce, 1))
	try("key twice", with(setQuota(user, produce, 1), func(r *request) { r.Entries[0].Ops = slices.Repeat(r.Entries[0].Ops, 2) }))
	try("entity twice", with(setQuota(user, produce, 1000), func(r *request) { r.Entries = slices.Repeat(r.Entries, 2) }))
	try("validate only", with(setQuota(user, produce, 7), func(r *request) { r.ValidateOnly = true }))
	for _, key := range []string{produce, consume, consume, "nonsense"} {
		try("remove "+key, with(setQuota(user, key, 0), func(r *request) { r.Entries[0].Ops[0].Remove = true }))
	}
	for _, req := range []*request{
		setQuota(user, "request_percentage", 50), setQuota(user, "controller_mutation_rate", 5),
		setQuota(entity("ip", new("192.0.2.1")), "connection_creation_rate", 5),
	} {
		req.ValidateOnly = true
		s.do("other quota "+req.Entries[0].Ops[0].Key, req)
	}
}
