//go:build parity

package parity

import (
	"fmt"
	"math"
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
	for _, key := range []string{"request_percentage", "controller_mutation_rate"} {
		for _, value := range []float64{0, -1, 0.25, 1e30} {
			try(fmt.Sprint(key, " ", value), setQuota(user, key, value))
		}
		for _, value := range []float64{math.Inf(1), math.NaN()} {
			s.do(fmt.Sprint("endless ", key, " ", value), with(setQuota(user, key, value), func(r *request) { r.ValidateOnly = true }))
		}
		try("remove "+key, removeQuota(user, key))
	}
}

func removeQuota(e quotaEntity, key string) *kmsg.AlterClientQuotasRequest {
	return with(setQuota(e, key, 0), func(r *kmsg.AlterClientQuotasRequest) { r.Entries[0].Ops[0].Remove = true })
}

// addressQuotas ends with the quota of the address that it comes from itself, and so has to run alone.
func addressQuotas(s *script) {
	const key, exact, byDefault, anyName = "connection_creation_rate", 0, 1, 2
	address, everyAddress := entity("ip", new("192.0.2.2")), describeQuotas(false, component("ip", anyName, nil))
	for _, value := range []float64{0, -1, 1.5, 1 << 31, 1<<31 - 1, 5} {
		s.do(fmt.Sprint("value ", value), setQuota(address, key, value))
		s.must(fmt.Sprint("after value ", value), everyAddress)
	}
	s.do("a key for users", setQuota(address, "request_percentage", 5))
	s.do("no address", setQuota(entity("ip", new("1::2::3")), key, 5))
	byHostName := setQuota(entity("ip", new("localhost")), key, 5)
	byHostName.ValidateOnly = true
	s.do("host name", byHostName)
	s.must("default", setQuota(entity("ip", nil), key, 100_000))
	s.must("any", everyAddress)
	s.must("by default", describeQuotas(true, component("ip", byDefault, nil)))
	s.must("by name", describeQuotas(false, component("ip", exact, address[0].Name)))
	s.must("remove", removeQuota(address, key))
	s.must("remove the default", removeQuota(entity("ip", nil), key))
	s.must("none", everyAddress)

	own := entity("ip", new("127.0.0.1"))
	s.must("own", setQuota(own, key, 1))
	served := 0
	s.until("a connection is refused", func() bool {
		c := s.node(1)
		defer c.close()
		_, err := c.exchange(kmsg.NewPtrApiVersionsRequest())
		if err == nil {
			served++
		}
		return err != nil
	})
	s.note("a burst of ten is served", served >= 10)
	s.must("an open connection goes on", removeQuota(own, key))
}

// limitedMutations gives each request a client ID, and so an account, of its own. A rate of 0.01 lets that change one topic.
func limitedMutations(s *script) {
	ask := func(label string, requests ...kmsg.Request) {
		clientID := s.name(label)
		s.must("quota for "+label, setQuota(entity("client-id", &clientID), "controller_mutation_rate", 0.01))
		for i, req := range requests {
			// The versions that only Klamm serves have no throttle time to compare.
			key := kmsg.Key(req.Key())
			req.SetVersion(max(s.version(key), s.side.oldest[key], s.side.other.oldest[key]))
			// A throttled connection is not read, so each request takes a new one.
			resp, err := s.dial(s.side.addrs[0], clientID).exchange(req)
			if err != nil {
				panic(err)
			}
			millis, _ := resp.(kmsg.ThrottleResponse).Throttle()
			s.note(fmt.Sprint(label, " errors ", i), s.errorsIn(resp))
			s.note(fmt.Sprint(label, " throttle time in whole 100 s ", i), millis/100_000)
		}
	}
	create := func(suffix string) *kmsg.CreateTopicsRequest { return createTopics(newTopic(s.name(suffix), 3, 1)) }
	grow := func(topic string) kmsg.Request {
		topics := []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 5}}
		return &kmsg.CreatePartitionsRequest{TimeoutMillis: timeoutMs, Topics: topics}
	}

	ask("create", create("a"), create("b"), create("a"))
	ask("dry-run", with(create("c"), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }), create("c"))
	ask("grow", grow(s.topic("d", 1)), grow(s.topic("e", 1)), grow(s.name("missing")))
	ask("delete", deleteTopics(s.topic("f", 2)), deleteTopics(s.topic("g", 2)), deleteTopics(s.name("missing")))
}

// limitedRequestTime finds that a throttle time is a second at most, however far a client is over its quota.
func limitedRequestTime(s *script) {
	clientID := s.name("c")
	s.must("quota", setQuota(entity("client-id", &clientID), "request_percentage", 1e-9))
	c, millis := s.dial(s.side.addrs[0], clientID), int32(0)
	s.until("a request is throttled", func() bool {
		millis = s.peek(c, &kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).ThrottleMillis
		return millis > 0
	})
	s.note("throttle time", millis)
}
