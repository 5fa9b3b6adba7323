//go:build synctests

package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/protocol"
)

// These helpers see and change the cluster as an operator would, through Kafka's admin requests. Methods of node ask that one node, and
// methods of cluster choose a node whose view should be current. For a request that has no helper, use ask (one attempt) or administer.

const (
	requestTimeout = 2 * time.Second
	// fetchWait is the default of replica.fetch.wait.max.ms.
	fetchWait = 500 * time.Millisecond
)

type partition = history.Partition

// ask sends one request on a connection of its own, and never retries.
func ask[R kmsg.Response](n *node, version int16, req kmsg.Request) (R, error) {
	return askWithin[R](n, requestTimeout, version, req)
}

func askWithin[R kmsg.Response](n *node, timeout time.Duration, version int16, req kmsg.Request) (resp R, err error) {
	ctx, cancel := context.WithTimeout(n.c.ctx, timeout)
	defer cancel()
	client := protocol.NewClient(func(ctx context.Context) (net.Conn, error) { return n.c.tester.Dial(ctx, n.addr()) }, "tester")
	defer client.Close()
	req.SetVersion(version)
	reply, err := client.Do(ctx, req)
	if err != nil {
		return resp, fmt.Errorf("%v: %w", n, err)
	}
	return reply.(R), nil
}

// expectError demands one of the errors; nil stands for success.
func (c *cluster) expectError(what string, err error, want ...error) {
	c.t.Helper()
	c.expect(isAny(err, want...), "%s: got %v, want one of %v", what, err, want)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// state is a partition's metadata, with its sets sorted.
type state struct {
	Leader, Epoch                    int32
	Replicas, ISR, ELR, LastKnownELR []int32
}

func ids(nodes ...*node) (list []int32) {
	for _, n := range nodes {
		list = append(list, n.id)
	}
	return list
}

func sameNodes(sorted []int32, nodes ...*node) bool {
	return slices.Equal(sorted, slices.Sorted(slices.Values(ids(nodes...))))
}

// states is the node's view of every partition.
func (n *node) states() (map[partition]state, error) {
	resp, err := ask[*kmsg.DescribeTopicPartitionsResponse](n, 0, kmsg.NewPtrDescribeTopicPartitionsRequest())
	if err != nil {
		return nil, err
	}
	sorted := func(list []int32) []int32 { return slices.Sorted(slices.Values(list)) }
	states := map[partition]state{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			states[partition{Topic: *t.Topic, Index: p.Partition}] = state{
				p.LeaderID, p.LeaderEpoch, sorted(p.Replicas), sorted(p.ISR), sorted(p.EligibleLeaderReplicas), sorted(p.LastKnownELR),
			}
		}
	}
	return states, nil
}

// listsBrokers complains unless the node names so many brokers to clients, who are not told of a fenced one.
func (n *node) listsBrokers(want int) error {
	resp, err := ask[*kmsg.MetadataResponse](n, 12, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return err
	}
	return unless(len(resp.Brokers) == want, "%v lists %d brokers", n, len(resp.Brokers))
}

// observer is a node whose view of the metadata should be current.
func (c *cluster) observer() (*node, error) {
	for _, n := range c.nodes {
		if n.answers() && !n.isolated {
			return n, nil
		}
	}
	return nil, errors.New("no node answers")
}

func (c *cluster) state(p partition) (state, error) {
	n, err := c.observer()
	if err != nil {
		return state{}, err
	}
	return n.state(p)
}

func (n *node) state(p partition) (state, error) {
	states, err := n.states()
	s, ok := states[p]
	return s, errors.Join(err, unless(ok, "%v does not know %v", n, p))
}

func (n *node) mustState(p partition) state {
	n.c.t.Helper()
	s, err := n.state(p)
	n.c.must("describe a partition", err)
	return s
}

// awaitState waits until every node that answers, and is not isolated, agrees with ok.
func (c *cluster) awaitState(p partition, what string, ok func(state) bool) (s state) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("%v has %s", p, what), func() (err error) {
		if _, err := c.observer(); err != nil {
			return err
		}
		for _, n := range c.nodes {
			if !n.answers() || n.isolated {
				continue
			}
			s, err = n.state(p)
			if err != nil || !ok(s) {
				return errors.Join(err, fmt.Errorf("%v sees %+v", n, s))
			}
		}
		return nil
	})
	return s
}

func (c *cluster) awaitISR(p partition, nodes ...*node) state {
	c.t.Helper()
	return c.awaitState(p, fmt.Sprint("the ISR ", nodes), func(s state) bool { return sameNodes(s.ISR, nodes...) })
}

// awaitLeader waits until one of the nodes leads, and returns it.
func (c *cluster) awaitLeader(p partition, among ...*node) *node {
	c.t.Helper()
	s := c.awaitState(p, fmt.Sprint("a leader among ", among), func(s state) bool { return slices.Contains(ids(among...), s.Leader) })
	return c.node(s.Leader)
}

func (c *cluster) leader(p partition) (*node, error) {
	s, err := c.state(p)
	n := c.node(s.Leader)
	return n, errors.Join(err, unless(n != nil, "%v has no leader", p))
}

// whole complains unless all nodes are ready and agree on leaders and full
// ISRs. It restarts a node that has exited, as a supervisor would.
func (c *cluster) whole() error {
	var first map[partition]state
	for _, n := range c.nodes {
		if n.running() == nil {
			n.repair()
			n.start()
		}
	}
	for _, n := range c.nodes {
		if !n.answers() {
			return fmt.Errorf("%v does not serve clients", n)
		}
		states, err := n.states()
		if err != nil {
			return err
		}
		for p, s := range states {
			if s.Leader < 0 || !slices.Equal(s.ISR, s.Replicas) {
				return fmt.Errorf("%v sees %v as %+v", n, p, s)
			}
		}
		if !n.ready() {
			return fmt.Errorf("%v is not ready", n)
		}
		if first == nil {
			first = states
		} else if !reflect.DeepEqual(first, states) {
			return fmt.Errorf("%v sees %v, but %v sees %v", c.nodes[0], first, n, states)
		}
	}
	return nil
}

// administer retries a request on the observer until outcome has no complaint.
func administer[R kmsg.Response](c *cluster, version int16, req kmsg.Request, outcome func(R) error) {
	c.t.Helper()
	c.eventually(kmsg.NameForKey(req.Key())+" succeeds", func() error {
		n, err := c.observer()
		if err != nil {
			return err
		}
		resp, err := askWithin[R](n, 10*time.Second, version, req)
		if err != nil {
			return err
		}
		return outcome(resp)
	})
}

func createRequest(name string, configs settings, assignment ...[]*node) *kmsg.CreateTopicsRequest {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for i, replicas := range assignment {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: ids(replicas...)})
	}
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: new(configs[key])})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, topic)
	return req
}

// createTopic makes a partition for each list of replicas, led by the first of them.
func (c *cluster) createTopic(name string, configs settings, assignment ...[]*node) (partitions []partition) {
	c.t.Helper()
	if c.tiersAllTopics {
		configs = tiered(configs)
	}
	c.configs[name] = configs
	administer(c, 7, createRequest(name, configs, assignment...), func(resp *kmsg.CreateTopicsResponse) error {
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	})
	for i, replicas := range assignment {
		partitions = append(partitions, partition{Topic: name, Index: int32(i)})
		c.awaitLeader(partitions[i], replicas[0])
	}
	return partitions
}

// createPartition makes a topic of one partition.
func (c *cluster) createPartition(name string, configs settings, replicas ...*node) partition {
	c.t.Helper()
	return c.createTopic(name, configs, replicas)[0]
}

// spread places partitions on up to three nodes each, with the leaders in turn.
func (c *cluster) spread(partitions int) (assignment [][]*node) {
	for i := range partitions {
		first := i % len(c.nodes)
		assignment = append(assignment, slices.Concat(c.nodes[first:], c.nodes[:first])[:min(3, len(c.nodes))])
	}
	return assignment
}

func (c *cluster) deleteTopic(name string) {
	c.t.Helper()
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames = []string{name}
	administer(c, 5, req, func(resp *kmsg.DeleteTopicsResponse) error { return kerr.ErrorForCode(resp.Topics[0].ErrorCode) })
}

func reassignRequest(p partition, replicas ...*node) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: p.Topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: p.Index, Replicas: ids(replicas...)}},
	}}
	return req
}

func (c *cluster) reassign(p partition, replicas ...*node) {
	c.t.Helper()
	administer(c, 0, reassignRequest(p, replicas...), func(resp *kmsg.AlterPartitionAssignmentsResponse) error {
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
}

func setConfigRequest(kind kmsg.ConfigResourceType, name string, configs settings) *kmsg.IncrementalAlterConfigsRequest {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for key, value := range configs {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, resource)
	return req
}

const (
	preferredElection = 0
	uncleanElection   = 1
)

func (c *cluster) elect(p partition, electionType int8) {
	c.t.Helper()
	req := kmsg.NewPtrElectLeadersRequest()
	req.ElectionType, req.Topics = electionType, []kmsg.ElectLeadersRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}
	administer(c, 2, req, func(resp *kmsg.ElectLeadersResponse) error {
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		if code := resp.Topics[0].Partitions[0].ErrorCode; code != kerr.ElectionNotNeeded.Code {
			return kerr.ErrorForCode(code)
		}
		return nil
	})
}

// moveLeader makes the first of the partition's replicas, in the order given, lead.
func (c *cluster) moveLeader(p partition, replicas ...*node) {
	c.t.Helper()
	c.reassign(p, replicas...)
	c.elect(p, preferredElection)
	c.awaitLeader(p, replicas[0])
}

// quorum asks the node who the controller and the voters are.
func (n *node) quorum() (kmsg.DescribeQuorumResponseTopicPartition, error) {
	req := kmsg.NewPtrDescribeQuorumRequest()
	req.Topics = []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}
	resp, err := ask[*kmsg.DescribeQuorumResponse](n, 2, req)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return kmsg.DescribeQuorumResponseTopicPartition{}, err
	}
	q := resp.Topics[0].Partitions[0]
	return q, kerr.ErrorForCode(q.ErrorCode)
}

// voters returns the directory ID of each voter.
func (c *cluster) voters() (map[int32][16]byte, error) {
	n, err := c.observer()
	if err != nil {
		return nil, err
	}
	q, err := n.quorum()
	voters := map[int32][16]byte{}
	for _, v := range q.CurrentVoters {
		voters[v.ReplicaID] = v.ReplicaDirectoryID
	}
	return voters, err
}

func (c *cluster) controller() (controller *node) {
	c.t.Helper()
	c.eventually("there is a controller", func() error {
		n, err := c.observer()
		if err != nil {
			return err
		}
		q, err := n.quorum()
		controller = c.node(q.LeaderID)
		return errors.Join(err,
			unless(controller != nil && controller.answers() && !controller.isolated, "%v names node %d", n, q.LeaderID))
	})
	return controller
}

// controllerLast returns the three nodes with the controller at the end.
func (c *cluster) controllerLast() (a, b, controller *node) {
	c.t.Helper()
	controller = c.controller()
	rest := c.others(controller)
	return rest[0], rest[1], controller
}
