package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/protocol/private"
)

// These are the roles that a broker can have in the metadata quorum.
const (
	roleController = "controller"
	roleVoter      = "voter"
	roleNonVoter   = "non-voter"
)

// maxListedPartitions keeps the table of partitions in trouble to a screen. JSON has them all.
const maxListedPartitions = 20

// clusterStatus is the result of klamm cluster status. This file only gathers the facts. Package health judges them, as it does for
// the console and the metrics, so that all three agree.
type clusterStatus struct {
	ID          string               `json:"id"`
	Controller  *int64               `json:"controller"`
	Problems    []string             `json:"problems"`
	Warnings    []string             `json:"warnings"`
	FormatLevel int16                `json:"format_level"`
	UpgradeTo   int16                `json:"upgrade_to,omitempty"`
	Topics      int                  `json:"topics"`
	Partitions  int                  `json:"partitions"`
	Throttle    string               `json:"throttle,omitempty"`
	Balance     *private.Balance     `json:"balance,omitempty"` // It is nil without a controller of this release.
	Mirrors     []mirrorStatus       `json:"mirrors,omitempty"`
	Brokers     []brokerStatus       `json:"brokers"`
	Unsettled   []unsettledPartition `json:"unsettled_partitions"`
	SingleCopy  []string             `json:"single_copy_topics"`
}

// brokerStatus is one row of the table of brokers. Role is empty if no controller answers, and Bytes is nil if it is not known.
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

// unsettledPartition is a partition that is offline, under-replicated or being moved.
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
	var ignored []string
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show the brokers, and what is wrong",
		Args:    argCount(0, 0),
		Example: "  klamm cluster status\n  until klamm cluster status --check; do sleep 1; done",
	}

	cmd.Flags().BoolVar(&check, "check", false,
		"fail if there is a problem with a broker, a disk, a certificate, the quorum, a replica, a schedule or a mirror")
	cmd.Flags().StringSliceVar(&ignored, "ignore", nil,
		"count these kinds of problem as warnings, as `KIND,...`: "+strings.Join(problemKinds(), ", "))
	completeFlag(cmd, "ignore", problemKinds()...)

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		for i, typed := range ignored {
			ignored[i] = strings.ReplaceAll(normalize(typed), "-", "_")
			if !slices.Contains(problemKinds(), ignored[i]) {
				return usageError(cmd, fmt.Errorf("--ignore: %q is not a kind of problem", typed))
			}
		}

		status, err := s.gatherStatus(ctx, ignored)
		if err != nil {
			return err
		}
		if err := a.print(status, status.tables()...); err != nil {
			return err
		}
		if check && len(status.Problems) > 0 {
			return errors.New(strings.Join(status.Problems, "; "))
		}
		return nil
	})
}

func problemKinds() (names []string) {
	for _, kind := range health.ProblemKinds() {
		names = append(names, string(kind))
	}
	return names
}

// gatherStatus describes as much of the cluster as still answers. Problems of the ignored kinds become warnings.
func (s *session) gatherStatus(ctx context.Context, ignored []string) (*clusterStatus, error) {
	s.shunSilentBrokers(ctx)
	cluster, err := s.describeCluster(ctx)
	if err != nil {
		return nil, err
	}
	status := &clusterStatus{
		ID: cluster.id, Topics: len(cluster.topics), Problems: []string{}, Warnings: []string{}, Unsettled: []unsettledPartition{},
	}

	// What brokers know themselves is asked first. They answer a connection's requests in order, and one that they must forward to
	// the controller hangs while there is none.
	var sizes map[int32]map[partitionID]int64
	var levels formatLevels
	var requests sync.WaitGroup
	requests.Go(func() { sizes = s.replicaSizes(ctx, cluster.topics.TopicsSet()) })
	requests.Go(func() { levels = s.formatLevels(ctx, cluster, nil) })
	reports := s.healthReports(ctx)
	requests.Wait()
	status.FormatLevel = levels.Level
	if levels.Target > levels.Level {
		status.UpgradeTo = levels.Target
	}

	// Any failure here but a lack of rights is itself a finding: no controller answers.
	roles, err := s.quorumRoles(ctx)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return nil, err
	}
	facts := health.Cluster{HasController: err == nil}
	var moving kadm.ListPartitionReassignmentsResponses
	if facts.HasController {
		moving, err = s.listReassignments(ctx, cluster.topics.TopicsSet())
		if err != nil {
			return nil, err
		}
		s.addBalance(ctx, status)
	}

	facts.Brokers = brokerFacts(cluster, roles, reports)
	for _, b := range facts.Brokers {
		status.addBroker(cluster, b, roles[b.ID], sizes[b.ID])
	}
	status.addPartitions(&facts, cluster.topics, moving)
	status.Mirrors = mirrorStatuses(facts.Mirrors())
	for _, f := range facts.Findings(time.Now()) {
		if f.Problem() && !slices.Contains(ignored, string(f.Kind)) {
			status.Problems = append(status.Problems, f.Message)
		} else {
			status.Warnings = append(status.Warnings, f.Message)
		}
	}
	return status, nil
}

// listReassignments returns the moves under way among the given partitions.
func (s *session) listReassignments(ctx context.Context, among kadm.TopicsSet) (kadm.ListPartitionReassignmentsResponses, error) {
	if len(among) == 0 {
		return nil, nil
	}
	return s.admin.ListPartitionReassignments(ctx, among)
}

// addBalance adds the controller's plan. A controller of an earlier release has none, and cannot be asked.
func (s *session) addBalance(ctx context.Context, status *clusterStatus) {
	ctx, cancel := context.WithTimeout(ctx, s.config.timeout/6)
	defer cancel()
	described, err := s.describeBalance(ctx, private.DescribeBalanceArgs{})
	if err != nil {
		return
	}
	status.Balance = &described
	if plan := described.Plan; isRunning(plan) {
		if plan.Throttle > 0 {
			status.Throttle = formatCell(plan.Throttle)
		}
		if plan.Stuck != "" {
			status.Warnings = append(status.Warnings, "the plan is stuck: "+plan.Stuck)
		}
	}
}

// healthReports has an entry for each broker that answers, which is nil if its release makes no report.
func (s *session) healthReports(ctx context.Context) map[int32]*health.Report {
	reports := map[int32]*health.Report{}
	for id, resp := range s.requestEachBroker(ctx, func() kmsg.Request { return health.ReportRequest() }) {
		if report, err := health.ReportIn(resp.(*kmsg.DescribeClusterResponse)); err == nil {
			reports[id] = report
		}
	}
	return reports
}

// brokerFacts joins what the metadata, the quorum and the brokers themselves say. It also lists members of the quorum that never
// registered as brokers.
func brokerFacts(cluster clusterInfo, roles map[int32]string, reports map[int32]*health.Report) (brokers []health.Broker) {
	ids := slices.Collect(maps.Keys(roles))
	for _, b := range cluster.brokers {
		ids = append(ids, b.NodeID)
	}
	slices.Sort(ids)

	for _, id := range slices.Compact(ids) {
		report, answered := reports[id]
		b := health.Broker{ID: id, Voter: roles[id] == roleVoter || roles[id] == roleController, State: health.Down, Report: report}
		if registered := cluster.broker(id); registered != nil {
			b.Address = address(registered.Host, registered.Port)
			switch {
			case registered.IsFenced:
				// The controller has given it up, so it stays down.
			case answered:
				b.State = health.Up
			default:
				b.State = health.Unreachable
			}
		}
		brokers = append(brokers, b)
	}
	return brokers
}

// quorumRoles returns the role of each member of the quorum. It waits for only a part of --timeout, since a cluster without a
// controller is the one most worth describing.
func (s *session) quorumRoles(ctx context.Context) (map[int32]string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.config.timeout/6)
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
				roles[m.ReplicaID] = roleNonVoter
			}
			for _, m := range p.CurrentVoters {
				roles[m.ReplicaID] = roleVoter
			}
			roles[p.LeaderID] = roleController
		}
	}
	return roles, responseError(resp.ErrorCode, resp.ErrorMessage)
}

func (status *clusterStatus) addBroker(cluster clusterInfo, b health.Broker, role string, sizes map[partitionID]int64) {
	row := brokerStatus{ID: b.ID, Address: b.Address, State: string(b.State), Role: role, Replicas: cluster.replicasOn(b.ID)}
	if registered := cluster.broker(b.ID); registered != nil {
		row.Rack = stringOrEmpty(registered.Rack)
	}
	if b.State == health.Up && b.Report != nil && b.Report.Sickness != "" {
		row.State = "sick"
	}
	if role == roleController {
		status.Controller = new(int64(b.ID))
	}
	cluster.topics.EachPartition(func(p kadm.PartitionDetail) {
		if p.Leader == b.ID {
			row.Leaders++
		}
	})

	// The size stays unknown if the broker has replicas and did not say how large they are.
	if len(sizes) > 0 || row.Replicas == 0 {
		row.Bytes = new(int64)
		for _, size := range sizes {
			*row.Bytes += size
		}
	}
	status.Brokers = append(status.Brokers, row)
}

// addPartitions counts every partition in facts, and lists those in trouble with the worst first.
func (status *clusterStatus) addPartitions(
	facts *health.Cluster, topics kadm.TopicDetails, moving kadm.ListPartitionReassignmentsResponses,
) {
	for _, t := range byName(topics) {
		singleCopiesBefore := facts.SingleCopy
		for _, p := range t.Partitions.Sorted() {
			move, isMoving := moving[t.Topic][p.Partition]
			judged := health.Partition{Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR, Adding: move.AddingReplicas}
			facts.Add(judged)

			row := unsettledPartition{Topic: t.Topic, Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, ISR: orEmpty(p.ISR)}
			switch {
			case judged.Offline():
				row.State = "offline"
			case judged.UnderReplicated():
				row.State = "under-replicated"
			case isMoving:
				row.State = "moving"
			default:
				continue
			}
			status.Unsettled = append(status.Unsettled, row)
		}
		if facts.SingleCopy > singleCopiesBefore {
			facts.SingleCopyTopics = append(facts.SingleCopyTopics, t.Topic)
		}
	}
	status.Partitions, status.SingleCopy = facts.Partitions, orEmpty(facts.SingleCopyTopics)

	worstFirst := []string{"offline", "under-replicated", "moving"}
	slices.SortStableFunc(status.Unsettled, func(a, b unsettledPartition) int {
		return slices.Index(worstFirst, a.State) - slices.Index(worstFirst, b.State)
	})
}

func (status *clusterStatus) tables() []*table {
	verdict := "ok"
	if len(status.Problems) > 0 {
		verdict = strings.Join(status.Problems, "; ")
	}
	head := newTable("Cluster", status.ID).add("Health", verdict)
	for _, warning := range status.Warnings {
		head.add("Warning", warning)
	}

	head.add("Topics", fmt.Sprintf("%d, with %s", status.Topics, plural(status.Partitions, "partition")))
	if status.UpgradeTo > 0 {
		head.add("Format", fmt.Sprintf("level %d, which klamm cluster upgrade can raise to %d", status.FormatLevel, status.UpgradeTo))
	}
	if status.Balance != nil {
		addBalanceRows(head, status.Balance)
	}
	for _, mirror := range status.Mirrors {
		head.add("Mirror", mirror)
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
	return []*table{head, brokers, partitions.dropIfEmpty().truncate(maxListedPartitions)}
}
