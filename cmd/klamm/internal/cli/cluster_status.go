package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// listedPartitions keeps the table of partitions in trouble to a screen. JSON has them all.
const listedPartitions = 20

type clusterStatus struct {
	ID         string               `json:"id"`
	Controller *int64               `json:"controller"`
	Problems   []string             `json:"problems"`
	Topics     int                  `json:"topics"`
	Partitions int                  `json:"partitions"`
	Throttle   string               `json:"throttle,omitempty"`
	Brokers    []brokerStatus       `json:"brokers"`
	Unsettled  []unsettledPartition `json:"unsettled_partitions"`
}

type brokerStatus struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Rack     string `json:"rack"`
	State    string `json:"state"`
	Role     string `json:"role"`
	Replicas int    `json:"replicas"`
	Leaders  int    `json:"leaders"`
	Bytes    *int64 `json:"bytes"`
}

type unsettledPartition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	State     string  `json:"state"`
	Leader    int32   `json:"leader"`
	Replicas  []int32 `json:"replicas"`
	ISR       []int32 `json:"isr"`
}

func (a *app) clusterStatus() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use: "status", Short: "Show the brokers, and what is wrong", Args: takes(0, 0),
		Example: "  klamm cluster status\n  until klamm cluster status --check; do sleep 1; done",
	}
	cmd.Flags().BoolVar(&check, "check", false, "fail unless there is a controller, every broker is up and every replica is in sync")
	return a.online(cmd, func(ctx context.Context, s *session, _ []string) error {
		status, err := s.status(ctx)
		if err == nil {
			err = a.print(status, status.tables()...)
		}
		if err == nil && check && len(status.Problems) > 0 {
			err = errors.New(strings.Join(status.Problems, "; "))
		}
		return err
	})
}

func (s *session) status(ctx context.Context) (*clusterStatus, error) {
	c, err := s.cluster(ctx)
	if err != nil {
		return nil, err
	}
	status := &clusterStatus{ID: c.id, Topics: len(c.topics), Problems: []string{}, Unsettled: []unsettledPartition{}}
	// These go first: a broker answers in order, and a question for the controller may hang.
	sizes := s.replicaSizes(ctx, c.topics.TopicsSet())
	status.Throttle = s.throttleInEffect(ctx)
	var moving kadm.ListPartitionReassignmentsResponses
	roles, err := s.roles(ctx)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return nil, err
	} else if err != nil {
		status.Problems = append(status.Problems, "no controller answers, so a majority of the voters may be down")
	} else if moving, err = s.reassignments(ctx, c.topics.TopicsSet()); err != nil {
		return nil, err
	}
	for _, b := range c.brokers {
		if roles[b.NodeID] == "controller" {
			status.Controller = new(int64(b.NodeID))
		}
		status.addBroker(c, b, roles[b.NodeID], sizes[b.NodeID])
	}
	status.addPartitions(c.topics, moving)
	return status, nil
}

// roles does not wait for long, since a cluster without a controller is the one most worth describing.
func (s *session) roles(ctx context.Context) (map[int32]string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.settled.timeout/6)
	defer cancel()
	resp, err := (&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}).RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	roles := map[int32]string{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			for _, m := range p.Observers {
				roles[m.ReplicaID] = "non-voter"
			}
			for _, m := range p.CurrentVoters {
				roles[m.ReplicaID] = "voter"
			}
			roles[p.LeaderID] = "controller"
		}
	}
	return roles, refusal(resp.ErrorCode, resp.ErrorMessage)
}

func (status *clusterStatus) addBroker(c cluster, b kmsg.DescribeClusterResponseBroker, role string, sizes map[partitionID]int64) {
	row := brokerStatus{ID: b.NodeID, Address: address(b.Host, b.Port), Rack: text(b.Rack), State: "up", Role: role, Replicas: c.replicasOn(b.NodeID)}
	if b.IsFenced {
		row.State, status.Problems = "down", append(status.Problems, fmt.Sprintf("broker %d is down", b.NodeID))
	} else if sizes == nil {
		row.State, status.Problems = "unreachable", append(status.Problems, fmt.Sprintf("broker %d does not answer at %s", b.NodeID, row.Address))
	}
	c.topics.EachPartition(func(p kadm.PartitionDetail) {
		if p.Leader == b.NodeID {
			row.Leaders++
		}
	})
	if len(sizes) > 0 || row.Replicas == 0 {
		row.Bytes = new(int64)
		for _, size := range sizes {
			*row.Bytes += size
		}
	}
	status.Brokers = append(status.Brokers, row)
}

// addPartitions does not hold it against a partition that a replica being added has yet to catch up.
func (status *clusterStatus) addPartitions(topics kadm.TopicDetails, moving kadm.ListPartitionReassignmentsResponses) {
	states, counts := []string{"offline", "under-replicated", "moving"}, map[string]int{}
	for _, t := range byName(topics) {
		status.Partitions += len(t.Partitions)
		for _, p := range t.Partitions.Sorted() {
			move, moves := moving[t.Topic][p.Partition]
			lags := slices.ContainsFunc(p.Replicas, func(id int32) bool { return !slices.Contains(p.ISR, id) && !slices.Contains(move.AddingReplicas, id) })
			if i := slices.Index([]bool{p.Leader < 0, lags, moves}, true); i >= 0 {
				counts[states[i]]++
				status.Unsettled = append(status.Unsettled, unsettledPartition{t.Topic, p.Partition, states[i], p.Leader, p.Replicas, orEmpty(p.ISR)})
			}
		}
	}
	slices.SortStableFunc(status.Unsettled, func(a, b unsettledPartition) int {
		return slices.Index(states, a.State) - slices.Index(states, b.State)
	})
	for _, state := range states[:2] {
		if counts[state] > 0 {
			status.Problems = append(status.Problems, count(counts[state], "partition")+" "+state)
		}
	}
}

func (status *clusterStatus) tables() []*table {
	health := "ok"
	if len(status.Problems) > 0 {
		health = strings.Join(status.Problems, "; ")
	}
	head := newTable("Cluster", status.ID).add("Health", health).add("Topics", fmt.Sprintf("%d, with %s", status.Topics, count(status.Partitions, "partition")))
	if status.Throttle != "" {
		head.add("Throttle", status.Throttle+" bytes a second, until a rebalance or drain ends")
	}
	brokers := newTable("BROKER", "ADDRESS", "RACK", "STATE", "ROLE", "REPLICAS", "LEADERS", "SIZE")
	for _, b := range status.Brokers {
		size := ""
		if b.Bytes != nil {
			size = byteSize(*b.Bytes)
		}
		brokers.add(b.ID, b.Address, b.Rack, b.State, b.Role, b.Replicas, b.Leaders, size)
	}
	partitions := newTable("PARTITION", "STATE", "LEADER", "REPLICAS", "ISR")
	for _, p := range status.Unsettled {
		partitions.add(partitionID{p.Topic, p.Partition}, p.State, brokerName(p.Leader), p.Replicas, p.ISR)
	}
	return []*table{head, brokers, partitions.orNothing().atMost(listedPartitions)}
}
