//go:build parity

package parity

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// rights is one operation on some kinds of resource.
type rights struct {
	op    kmsg.ACLOperation
	kinds []kmsg.ACLResourceType
}

const (
	topicACL, groupACL         = kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup
	clusterACL, transactionACL = kmsg.ACLResourceTypeCluster, kmsg.ACLResourceTypeTransactionalId
)

// users all have a password on the SASL listener.
func users() map[string]rights {
	all := map[string]rights{
		"denied":    {},
		"allowed":   {kmsg.ACLOperationAll, []kmsg.ACLResourceType{topicACL, groupACL, transactionACL, clusterACL}},
		"no_topics": {kmsg.ACLOperationAll, []kmsg.ACLResourceType{groupACL, transactionACL}},
		"no_groups": {kmsg.ACLOperationAll, []kmsg.ACLResourceType{topicACL, transactionACL}},
	}
	for op := kmsg.ACLOperationRead; op <= kmsg.ACLOperationIdempotentWrite; op++ {
		all["resource_"+op.String()] = rights{op, []kmsg.ACLResourceType{topicACL, groupACL, transactionACL}}
		all["cluster_"+op.String()] = rights{op, []kmsg.ACLResourceType{clusterACL}}
	}
	return all
}

// accessScenarios send every API as each user, and for the first three at every version.
func accessScenarios(keys []kmsg.Key) (all []scenario) {
	for _, user := range slices.Sorted(maps.Keys(users())) {
		sc := over("as-"+user, func(s *script) { actingAs(s, user) })
		if user == "allowed" || user == "denied" || user == "no_topics" {
			sc.apis = keys
		}
		all = append(all, sc)
	}
	return append(all, over("before-login", beforeLogin), over("patterns", matchingPatterns), over("tokens", tokensWithoutLogin))
}

// tokensWithoutLogin asks about delegation tokens on the open listener.
func tokensWithoutLogin(s *script) {
	for _, key := range tokenAPIs {
		s.do("without a login", key.Request())
	}
}

// grantRights gives each user its rights, on all names.
func grantRights(s *script) {
	var grants []acl
	for user, r := range users() {
		for _, kind := range r.kinds {
			grant := allow(user, r.op, kind, "*")
			if kind == clusterACL {
				grant.ResourceName = "kafka-cluster"
			}
			grants = append(grants, grant)
		}
	}
	s.must("grant", createACLs(grants...))
}

// everyAPI sets up what the requests need, and returns at least one for each API. None waits, and none changes
// what another scenario sees.
func everyAPI(s *script) []kmsg.Request {
	t, doomed, none := s.topic("t", 1), s.topic("doomed", 1), s.name("none")
	simple, classic, consumer := s.member(s.name("simple"), "m"), s.member(s.name("classic"), "m"), s.consumer(s.name("consumers"), "m")
	sharer, idle := s.sharer(s.name("sharers"), "m", t), s.name("idle")
	p, q := s.producer("p"), s.producer("q")
	s.must("write", s.produce(t, 0, plain(2)))
	s.must("add", p.addPartitions(t, 0))
	s.must("commit", simple.commit(t, 1, 0))
	s.must("start", startShares(sharer.group, t, 0, 0))
	s.must("start", startShares(idle, t, 0, 0))
	classic.enter()
	consumer.send("joins", consumer.subscribe(t))
	sharer.send("joins", sharer.beat(t))
	byID := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &t}}}
	if s.version(kmsg.Metadata) >= 12 {
		byID.Topics[0] = kmsg.MetadataRequestTopic{TopicID: s.id(t)}
	}
	grant, user := allow(s.name("u"), kmsg.ACLOperationRead, topicACL, t), s.name("u")
	return []kmsg.Request{
		apiVersions("a", "1", nil, -1), &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, &kmsg.SASLAuthenticateRequest{},
		with(metadata(t), func(r *kmsg.MetadataRequest) {
			r.IncludeClusterAuthorizedOperations, r.IncludeTopicAuthorizedOperations = true, true
		}),
		byID, describePartitions(9, t, none), &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true},
		s.produce(t, 0, plain(1)), s.produce(none, 0, plain(1)), s.fetch(t, 0, 0),
		s.fetch(none, 0, 0), listOffsets(t, -1, 0), listOffsets(none, -1, 0),
		epochEnd(t, 0, -1, 0), deleteRecords(t, 0, 0), describeProducers(t, 0), describeProducers(none, 0), describeLogDirs(t, 0),
		alterLogDirs(s.logDir(s.admins[0]), t, 0),
		createTopics(newTopic(s.name("new"), 1, 1)), createTopics(newTopic(t, 1, 1)),
		grow(doomed, 2), deleteTopics(doomed), deleteTopics(none),
		describeConfigs(topicResource, t, "retention.ms"), describeConfigs(groupResource, idle, "consumer.session.timeout.ms"),
		describeConfigs(brokerResource, "1", "num.partitions"), &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{2}},
		replaceConfigs(topicResource, t), replaceConfigs(groupResource, idle), alter(topicResource, t), alter(groupResource, idle),
		with(alter(brokerResource, "1"), validating), with(alter(brokerResource, ""), validating),
		describeQuorum("__cluster_metadata", 0), elect(0, t, 0), reassign(t, 0, 1),
		&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMs},
		&kmsg.UnregisterBrokerRequest{BrokerID: 7}, updateFeature("group.version", 1, upgrade),
		findCoordinator(0, idle), findCoordinator(1, idle), &kmsg.ListGroupsRequest{}, describeGroups(classic.group, none),
		classic.heartbeat(), classic.syncRequest(), classic.joinRequest(), classic.leave(),
		simple.commit(t, 2, 0), simple.commit(none, 2, 0), s.offsets(simple.group, t, 0),
		s.offsets(simple.group, none, 0), s.offsets(simple.group, ""),
		deleteOffsets(simple.group, t, 0), deleteGroups(simple.group, none), describeConsumers(consumer.group, none), consumer.subscribe(t),
		describeSharers(sharer.group, none), sharer.beat(t), sharer.fetchRequest(1),
		with(sharer.ackRequest(ackOf(0, 1, accept)), func(r *kmsg.ShareAcknowledgeRequest) { r.ShareSessionEpoch = 1 }),
		shareOffsets(idle, t, 0), shareOffsets(idle, ""), startShares(idle, t, 1, 0), deleteShareOffsets(idle, t),
		(&producer{id: -1, epoch: -1}).initRequest(), q.initRequest(), p.describe(), kmsg.NewPtrListTransactionsRequest(),
		p.addPartitions(t, 0), p.produce(t, 0, 0, 1), p.addOffsets(simple.group), p.commitOffsets(simple, t, 1, 0), p.endRequest(true),
		q.marker(false, t, 0), createACLs(grant), describeACLs(exactly(grant)), deleteACLs(exactly(grant)),
		setPassword(user, scram256, 4096), describeCredentials(user), deletePassword(user, scram256),
		setQuota(entity("user", &user), "producer_byte_rate", 1e9), describeQuotas(false, component("user", 0, &user)),
		&kmsg.CreateDelegationTokenRequest{},
		&kmsg.CreateDelegationTokenRequest{OwnerPrincipalType: new("User"), OwnerPrincipalName: &user},
		&kmsg.CreateDelegationTokenRequest{Renewers: []kmsg.CreateDelegationTokenRequestRenewer{{PrincipalType: "Group"}}},
		&kmsg.RenewDelegationTokenRequest{}, &kmsg.ExpireDelegationTokenRequest{}, &kmsg.DescribeDelegationTokenRequest{},
	}
}

func actingAs(s *script, user string) {
	requests := everyAPI(s)
	s.conn = s.login(user)
	for i, req := range requests {
		if _, again := req.(*kmsg.SASLHandshakeRequest); again {
			s.on(s.login(user), func() { s.do("log in again", req) })
			continue
		}
		s.do(fmt.Sprint("request ", i), req)
	}
	if s.version(kmsg.Metadata) >= 1 {
		s.masks.listsAll = true
		s.must("all topics", &kmsg.MetadataRequest{})
	}
}

// beforeLogin sends every version of every API first on a connection, and the newest between the handshake and the password.
func beforeLogin(s *script) {
	requests := map[kmsg.Key]kmsg.Request{}
	for _, req := range everyAPI(s) {
		requests[kmsg.Key(req.Key())] = req
	}
	s.conn = s.dial(s.side.saslAddr, "parity")
	for _, key := range s.side.keys() {
		if requests[key] == nil {
			panic("everyAPI lacks " + key.Name())
		}
		if key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
			continue // see loggingIn
		}
		for v := s.side.first(key); v <= s.side.advertised[key].MaxVersion; v++ {
			s.at(key, v, func() { s.do("before the handshake", requests[key]) })
			s.close()
		}
		s.must("handshake", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		s.do("before the password", requests[key])
		s.close()
	}
}

// matchingPatterns tries prefixes, hosts and denials on a user who has no other rights.
func matchingPatterns(s *script) {
	const read, write = kmsg.ACLOperationRead, kmsg.ACLOperationWrite
	names := []string{s.topic("a", 1), s.topic("ab", 1), s.topic("abc", 1), s.topic("b", 1), s.topic("c", 1), s.topic("d", 1)}
	s.must("grant", createACLs(
		allow("denied", read, topicACL, names[0]).prefixed(),
		allow("denied", read, topicACL, names[1]).denied(),
		allow("denied", kmsg.ACLOperationAll, topicACL, names[2]).prefixed().denied(),
		allow("*", kmsg.ACLOperationAlterConfigs, topicACL, names[3]),
		allow("denied", write, topicACL, names[4]).from("192.0.2.1"),
		allow("denied", kmsg.ACLOperationDelete, topicACL, names[5]).from("127.0.0.1"),
		allow("denied", kmsg.ACLOperationDescribe, topicACL, names[5]).denied(),
	))
	s.conn = s.login("denied")
	s.do("operations", with(metadata(names...), func(r *kmsg.MetadataRequest) { r.IncludeTopicAuthorizedOperations = true }))
	s.do("pages", describePartitions(2, names...))
	s.do("may not create", with(metadata(s.name("a2")), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true }))
	for _, name := range names {
		s.do("read", s.fetch(name, 0, 0))
		s.do("write", s.produce(name, 0, plain(1)))
		s.do("delete by ID", &kmsg.DeleteTopicsRequest{
			TimeoutMillis: timeoutMs, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: s.id(name)}},
		})
	}
}
