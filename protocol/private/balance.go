package private

// DescribeBalance asks the controller about the moves of replicas. It needs Describe on the cluster.
type DescribeBalance = Request[DescribeBalanceArgs, Balance]

// AlterBalance starts, throttles or cancels a plan. It needs Alter and AlterConfigs on the cluster.
type AlterBalance = Request[AlterBalanceArgs, struct{}]

// The goals of a plan.
const (
	GoalRebalance = "rebalance"
	GoalDrain     = "drain"
	// GoalFinish begins no move. It throttles and awaits those under way, such as AlterPartitionReassignments has begun.
	GoalFinish = "finish"
	// GoalRebuild replaces the replicas of brokers that are gone. Only the controller itself makes such a plan.
	GoalRebuild = "rebuild"
)

// The states of a plan.
const (
	PlanRunning   = "running"
	PlanDone      = "done"
	PlanCancelled = "cancelled"
)

// DescribeBalanceArgs asks for a preview too, if it has a Goal.
type DescribeBalanceArgs struct {
	Goal        string  `json:"goal,omitzero"`
	Brokers     []int32 `json:"brokers,omitzero"`      // These are to be drained.
	MinReplicas int     `json:"min_replicas,omitzero"` // A rebalance adds replicas to partitions that have fewer.
}

func (DescribeBalanceArgs) key() int16 { return 10007 }

// AlterBalanceArgs does one of three things. With neither Start nor Cancel, it throttles the running plan.
type AlterBalanceArgs struct {
	Start    string `json:"start,omitzero"`    // It is the ID of a preview, which becomes that of the plan.
	Cancel   string `json:"cancel,omitzero"`   // It is the ID of a plan. Nothing happens unless that one is running.
	Throttle int64  `json:"throttle,omitzero"` // It is in bytes a second for each broker, and 0 for none.
}

func (AlterBalanceArgs) key() int16 { return 10008 }

// Balance is the result of DescribeBalance.
type Balance struct {
	// Automatic is auto.balance.enable, and AutomaticNote says what the controller found when it last looked.
	Automatic     bool    `json:"automatic,omitzero"`
	AutomaticNote string  `json:"automatic_note,omitzero"`
	Cordoned      []int32 `json:"cordoned,omitzero"`
	// Plan is the latest plan, which may have ended.
	Plan *Plan `json:"plan,omitzero"`
	// Moving counts the reassignments under way, whoever began them. Moves lists the first few hundred.
	Moving  int            `json:"moving,omitzero"`
	Moves   []MoveProgress `json:"moves,omitzero"`
	Preview *Preview       `json:"preview,omitzero"`
}

// Plan is the progress of a plan.
type Plan struct {
	ID        string  `json:"id,omitzero"`
	Goal      string  `json:"goal,omitzero"`
	Automatic bool    `json:"automatic,omitzero"`
	Brokers   []int32 `json:"brokers,omitzero"` // These are being emptied.
	State     string  `json:"state,omitzero"`
	StartedMs int64   `json:"started_ms,omitzero"`
	Throttle  int64   `json:"throttle,omitzero"`
	Moves     int     `json:"moves,omitzero"`
	Done      int     `json:"done,omitzero"`
	Skipped   int     `json:"skipped,omitzero"` // Something else changed these moves' partitions or brokers.
	Bytes     int64   `json:"bytes,omitzero"`
	Copied    int64   `json:"copied,omitzero"`
	// Stuck is set once nothing has been copied for five minutes, and names the cause if that is known.
	Stuck string `json:"stuck,omitzero"`
}

// MoveProgress is a reassignment under way. Its sizes cover all the copies to be made, and are nil if a broker did not answer.
type MoveProgress struct {
	Topic     string  `json:"topic,omitzero"`
	Partition int32   `json:"partition,omitzero"`
	From      []int32 `json:"from,omitzero"`
	To        []int32 `json:"to,omitzero"`
	Bytes     *int64  `json:"bytes,omitzero"`
	Copied    *int64  `json:"copied,omitzero"`
	Planned   bool    `json:"planned,omitzero"` // The plan's throttle applies to it.
}

// Preview is a plan that has not begun. The controller keeps it for a while, so that what starts is what was shown.
type Preview struct {
	ID      string          `json:"id,omitzero"`
	Brokers []PreviewBroker `json:"brokers,omitzero"`
	Moves   []PreviewMove   `json:"moves,omitzero"`
	Copies  int             `json:"copies,omitzero"` // It counts the replicas to be made.
	Bytes   int64           `json:"bytes,omitzero"`
	// LeftOut counts the moves that did not fit into one plan.
	LeftOut int `json:"left_out,omitzero"`
}

// PreviewBroker is what a broker holds and leads, before and after.
type PreviewBroker struct {
	ID            int32  `json:"id,omitzero"`
	Rack          string `json:"rack,omitzero"`
	Replicas      int    `json:"replicas,omitzero"`
	ReplicasAfter int    `json:"replicas_after,omitzero"`
	Leaders       int    `json:"leaders,omitzero"`
	LeadersAfter  int    `json:"leaders_after,omitzero"`
	Bytes         int64  `json:"bytes,omitzero"`
	BytesAfter    int64  `json:"bytes_after,omitzero"`
}

// PreviewMove gives a partition other replicas, or only another leader.
type PreviewMove struct {
	Topic     string  `json:"topic,omitzero"`
	Partition int32   `json:"partition,omitzero"`
	From      []int32 `json:"from,omitzero"`
	To        []int32 `json:"to,omitzero"`
	Copies    int     `json:"copies,omitzero"`
	Bytes     int64   `json:"bytes,omitzero"`
	UnderWay  bool    `json:"under_way,omitzero"`
}
