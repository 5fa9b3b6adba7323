package console

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/balancing"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	balancingPath = "balancing"
	// logDirsTimeout keeps one silent broker from holding up the page.
	logDirsTimeout = 2 * time.Second
)

func balancingRoutes() []route {
	const scales = "M12 4v16M8 20h8M5 7h14M5 7l-3 7a3 3 0 0 0 6 0zM19 7l-3 7a3 3 0 0 0 6 0z"
	return []route{
		{path: balancingPath, title: "Balancing", icon: scales, page: (*pageRequest).balancingPage},
		{path: "rebalance", title: "Rebalance", under: balancingPath, form: (*pageRequest).rebalanceForm,
			plan: (*pageRequest).planRebalance},
		{path: "drain", title: "Drain", under: balancingPath, form: (*pageRequest).drainForm, plan: (*pageRequest).planDrain},
		{path: "uncordon", title: "Uncordon", under: balancingPath, plan: (*pageRequest).planUncordon},
		{path: "cancel-plan", title: "Cancel the plan", under: balancingPath, plan: (*pageRequest).planCancel},
	}
}

type balancingPage struct {
	private.Balance
	PlanName string
	Running  bool
	Brokers  *table[balancedBroker]
	Moves    *table[moveRow]
}

type balancedBroker struct {
	ID                int32
	Rack              string
	Down, Cordoned    bool
	Replicas, Leaders int
	Bytes             int64 // It is -1 if the broker did not answer.
}

// moveRow has -1 for a size that is not known.
type moveRow struct {
	private.MoveProgress
	Size, Done int64
}

func (r *pageRequest) describeBalance(args private.DescribeBalanceArgs) (private.Balance, error) {
	return (&private.DescribeBalance{Args: args}).Send(r.Context(), r.client())
}

func (r *pageRequest) alterBalance(args private.AlterBalanceArgs) error {
	_, err := (&private.AlterBalance{Args: args}).Send(r.Context(), r.client())
	return err
}

func (r *pageRequest) balancingPage() (any, error) {
	described, err := r.describeBalance(private.DescribeBalanceArgs{})
	if err != nil {
		return nil, err
	}
	page := balancingPage{Balance: described}
	if plan := described.Plan; plan != nil {
		page.PlanName, page.Running = balancing.Name(plan), plan.State == private.PlanRunning
	}

	page.Brokers, err = newTable(r, r.balancedBrokers(described.Cordoned), tableSpec[balancedBroker]{
		noun: "brokers", order: "broker",
		columns: []column[balancedBroker]{
			sortedColumn("Broker", func(b balancedBroker) int32 { return b.ID }),
			sortedColumn("Rack", func(b balancedBroker) string { return b.Rack }),
			numberColumn("Size", func(b balancedBroker) int64 { return b.Bytes }),
			numberColumn("Replicas", func(b balancedBroker) int { return b.Replicas }),
			numberColumn("Preferred leader of", func(b balancedBroker) int { return b.Leaders }),
			linkColumn[balancedBroker]("Action"),
		},
	})
	if err != nil {
		return nil, err
	}

	var moves []moveRow
	for _, move := range described.Moves {
		moves = append(moves, moveRow{move, *cmp.Or(move.Bytes, new(int64(-1))), *cmp.Or(move.Copied, new(int64(-1)))})
	}
	page.Moves, err = newTable(r, moves, tableSpec[moveRow]{
		noun: "moves", prefix: "moves_", order: "topic",
		columns: []column[moveRow]{
			sortedColumn("Topic", func(m moveRow) string { return m.Topic }),
			sortedColumn("Partition", func(m moveRow) int32 { return m.Partition }),
			sortedColumn("From", func(m moveRow) string { return formatIDs(m.From) }),
			sortedColumn("To", func(m moveRow) string { return formatIDs(m.To) }),
			numberColumn("Copied", func(m moveRow) int64 { return m.Done }),
			numberColumn("Size", func(m moveRow) int64 { return m.Size }),
		},
	})
	return page, err
}

func (r *pageRequest) balancedBrokers(cordoned []int32) []balancedBroker {
	ctx, cancel := context.WithTimeout(r.Context(), logDirsTimeout)
	defer cancel()
	// A broker that fails is left out of the result, and is shown with no size.
	dirs, _ := r.admin().DescribeAllLogDirs(ctx, nil)

	var rows []balancedBroker
	for _, b := range r.view.Brokers() {
		load := r.view.Load(b.ID)
		row := balancedBroker{
			ID: b.ID, Rack: b.Rack, Down: b.Fenced, Cordoned: slices.Contains(cordoned, b.ID),
			Replicas: load.Replicas, Leaders: load.Preferred, Bytes: -1,
		}
		if described := dirs[b.ID]; len(described) > 0 {
			row.Bytes = described.Size()
		}
		rows = append(rows, row)
	}
	return rows
}

func throttleField() formField {
	return formField{
		Name: "throttle", Label: "Throttle", Value: balancing.DefaultThrottle, Required: true,
		Help: "The bytes a second that each broker may send, and receive, for the moves on top of new writes; or off.",
	}
}

func (r *pageRequest) rebalanceForm() (*form, error) {
	return &form{
		Title: "Rebalance", Submit: "Preview", Back: balancingPath,
		Intro: "Gives every broker its share of bytes, traffic, replicas and leaders, and spreads each partition over the racks.",
		Fields: []formField{
			throttleField(),
			{Name: "min_replicas", Label: "Least number of replicas", Kind: "number", Help: "Partitions with fewer get more. Optional."},
		},
	}, nil
}

func (r *pageRequest) planRebalance() (*change, error) {
	minReplicas, err := r.numberParam("min_replicas", 0)
	if err != nil {
		return nil, err
	}
	return r.planMoves(private.DescribeBalanceArgs{Goal: private.GoalRebalance, MinReplicas: int(minReplicas)},
		&change{Question: "Rebalance the cluster?", Confirm: "Rebalance", done: "The rebalance has started."})
}

func (r *pageRequest) drainForm() (*form, error) {
	return &form{
		Title: "Drain a broker", Submit: "Preview", Back: balancingPath,
		Intro:  "Moves every replica off a broker, running or not. It takes no new ones until it is uncordoned.",
		Fields: []formField{{Name: "broker", Label: "Broker", Kind: "number", Value: r.text("broker"), Required: true}, throttleField()},
	}, nil
}

func (r *pageRequest) brokerToChange() (int32, error) {
	id, err := strconv.ParseUint(r.text("broker"), 10, 31)
	if err != nil {
		return 0, badField("broker", "A broker's ID is a number, such as 4.")
	}
	return int32(id), nil
}

func (r *pageRequest) planDrain() (*change, error) {
	id, err := r.brokerToChange()
	if err != nil {
		return nil, err
	}
	return r.planMoves(private.DescribeBalanceArgs{Goal: private.GoalDrain, Brokers: []int32{id}}, &change{
		Question: fmt.Sprintf("Drain broker %d?", id), Confirm: "Drain", done: fmt.Sprintf("Broker %d is cordoned, and being drained.", id),
	})
}

// planMoves completes a change with the controller's preview. The confirmation carries its ID, so what starts is what was shown.
func (r *pageRequest) planMoves(goal private.DescribeBalanceArgs, c *change) (*change, error) {
	rate, err := balancing.ParseRate(r.text("throttle"))
	if err != nil {
		return nil, badField("throttle", "%v.", err)
	}
	id := r.text("plan")
	c.Next = balancingPath
	c.apply = func() error { return r.alterBalance(private.AlterBalanceArgs{Start: id, Throttle: rate}) }
	if r.confirmed() && id != "" {
		return c, nil
	}

	described, err := r.describeBalance(goal)
	if err != nil {
		return nil, err
	}
	id = described.Preview.ID
	c.Pinned = url.Values{"plan": {id}}
	c.showPreview(described.Preview, rate)
	return c, nil
}

func (c *change) showPreview(preview *private.Preview, rate int64) {
	if len(preview.Moves) == 0 {
		c.Notes = []string{"Nothing has to move."}
		return
	}
	speed := "with no throttle"
	if rate > 0 {
		speed = "at up to " + formatBytes(rate) + "/s for each broker"
	}
	c.Notes = []string{fmt.Sprintf("Replicas to copy: %s, of %s in all, %s.", formatCount(preview.Copies), formatBytes(preview.Bytes),
		speed)}
	if preview.LeftOut > 0 {
		c.Notes = append(c.Notes, formatCount(preview.LeftOut)+" further moves do not fit into one plan. Make another when it is done.")
	}
	for _, b := range preview.Brokers {
		c.Notes = append(c.Notes, fmt.Sprintf("Broker %d: %s → %s, replicas %d → %d, leaders %d → %d.",
			b.ID, formatBytes(b.Bytes), formatBytes(b.BytesAfter), b.Replicas, b.ReplicasAfter, b.Leaders, b.LeadersAfter))
	}

	c.Columns = []string{"Partition", "From", "To", "Copy"}
	for _, move := range preview.Moves {
		size := formatBytes(move.Bytes)
		if move.UnderWay {
			size += ", under way"
		} else if move.Copies == 0 {
			size = "nothing, a new leader"
		}
		c.Rows = append(c.Rows, []string{fmt.Sprintf("%s-%d", move.Topic, move.Partition), formatIDs(move.From), formatIDs(move.To), size})
	}
}

func (r *pageRequest) planUncordon() (*change, error) {
	id, err := r.brokerToChange()
	if err != nil {
		return nil, err
	}
	return &change{
		Question: fmt.Sprintf("Let broker %d take new replicas?", id), Confirm: "Uncordon",
		Notes: []string{"This moves nothing. A rebalance gives the broker its share."},
		apply: func() error { return balancing.Uncordon(r.Context(), r.client(), id) },
		done:  fmt.Sprintf("Broker %d takes new replicas.", id), Next: balancingPath,
	}, nil
}

func (r *pageRequest) planCancel() (*change, error) {
	id := r.text("plan")
	if id == "" {
		return nil, badField("plan", "The address names no plan.")
	}
	return &change{
		Question: "Cancel the plan?", Confirm: "Cancel the plan",
		Notes: []string{"The moves under way are undone, and those that are done are kept. A drained broker stays cordoned."},
		apply: func() error { return r.alterBalance(private.AlterBalanceArgs{Cancel: id}) },
		done:  "The plan is no longer running.", Next: balancingPath,
	}, nil
}
