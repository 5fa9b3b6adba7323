package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/internal/systopic"
)

// These are the protocol's names for states of a transactional ID.
const (
	stateOngoing       = "Ongoing"
	stateCompleteAbort = "CompleteAbort"
)

// openStates are those in which a transaction still holds its partitions' consumers back.
func openStates() []string {
	return []string{stateOngoing, "PrepareCommit", "PrepareAbort", "PrepareEpochFence"}
}

func (a *app) transactionCommand() *cobra.Command {
	return commandGroup("transaction", "List, inspect and abort transactions",
		a.transactionList(), a.transactionDescribe(), a.transactionAbort(), a.transactionHanging(), a.transactionAbortHanging())
}

// transaction is what a coordinator knows of a transactional ID. StartedMs is null, and Partitions empty, unless one is open.
type transaction struct {
	ID            string             `json:"transactional_id"`
	State         string             `json:"state"`
	Coordinator   int32              `json:"coordinator"`
	ProducerID    int64              `json:"producer_id"`
	ProducerEpoch int16              `json:"producer_epoch"`
	TimeoutMs     int32              `json:"timeout_ms"`
	StartedMs     *int64             `json:"started_ms"`
	Partitions    map[string][]int32 `json:"partitions"`
}

func newTransaction(d kadm.DescribedTransaction) transaction {
	t := transaction{d.TxnID, d.State, d.Coordinator, d.ProducerID, d.ProducerEpoch, d.TimeoutMillis, nil, map[string][]int32{}}
	if t.isOpen() && d.StartTimestamp >= 0 {
		t.StartedMs = &d.StartTimestamp
	}
	for _, topic := range d.Topics.Sorted() {
		t.Partitions[topic.Topic] = topic.Partitions
	}
	return t
}

func (t transaction) isOpen() bool { return slices.Contains(openStates(), t.State) }

// isStill reports whether t is the ongoing transaction that earlier was. Only its start tells it from an old producer's next one.
func (t transaction) isStill(earlier transaction) bool {
	sameProducer := t.ProducerID == earlier.ProducerID && t.ProducerEpoch == earlier.ProducerEpoch
	return t.State == stateOngoing && sameProducer && formatCell(t.StartedMs) == formatCell(earlier.StartedMs)
}

func (t transaction) openFor() string {
	if t.StartedMs == nil {
		return ""
	}
	return max(0, time.Since(time.UnixMilli(*t.StartedMs))).Round(time.Second).String()
}

func (t transaction) timeout() time.Duration { return time.Duration(t.TimeoutMs) * time.Millisecond }

func (t transaction) tables() []*table {
	head := newTable("Transactional ID", t.ID).add("State", t.State).add("Coordinator", t.Coordinator).
		add("Producer ID", t.ProducerID).add("Producer epoch", t.ProducerEpoch).add("Open for", t.openFor()).add("Timeout", t.timeout())
	partitions := newTable("TOPIC", "PARTITIONS")
	for _, topic := range slices.Sorted(maps.Keys(t.Partitions)) {
		partitions.add(topic, t.Partitions[topic])
	}
	return []*table{head, partitions.dropIfEmpty()}
}

func transactionalIDs(ctx context.Context, s *session) ([]string, error) {
	listed, err := s.admin.ListTransactions(ctx, nil, nil)
	return listed.TransactionalIDs(), err
}

// listTransactions returns those in the given states, or in any. If some coordinator cannot be asked, it returns what the others
// know, and an error.
func (s *session) listTransactions(ctx context.Context, states []string) ([]transaction, error) {
	// Brokers list only what they coordinate, so nobody would report the transactions of a partition that has no leader.
	stateTopic, err := s.admin.Metadata(ctx, systopic.Transactions)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		err = nil
	}
	for _, p := range stateTopic.Topics[systopic.Transactions].Partitions {
		if p.Leader < 0 {
			err = manage.Refusal(kerr.LeaderNotAvailable, "some transactions have no coordinator, and cannot be listed")
		}
	}

	found := []transaction{}
	listed, listErr := s.admin.ListTransactions(ctx, nil, states)
	if len(listed) == 0 {
		return found, cmp.Or(err, listErr)
	}
	described, describeErr := s.askTransactionCoordinators(ctx, listed.TransactionalIDs()...)
	for _, d := range described.Sorted() {
		switch {
		case errors.Is(d.Err, kerr.TransactionalIDNotFound): // It has expired since it was listed.
		case d.Err != nil:
			err = cmp.Or(err, resourceError("transactional ID", d.TxnID, d.Err, ""))
		case len(states) == 0 || slices.Contains(states, d.State):
			found = append(found, newTransaction(d))
		}
	}
	return found, cmp.Or(err, listErr, describeErr)
}

func (s *session) askTransactionCoordinators(ctx context.Context, ids ...string) (described kadm.DescribedTransactions, err error) {
	err = untilCoordinatorFound(ctx, func() error {
		described, err = s.admin.DescribeTransactions(ctx, ids...)
		return err
	})
	return described, err
}

func (s *session) describeTransaction(ctx context.Context, id string) (transaction, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	described, err := s.askTransactionCoordinators(ctx, id)
	if errors.Is(described[id].Err, kerr.TransactionalIDNotFound) {
		return transaction{}, fmt.Errorf("there is no transactional ID %q; klamm transaction list --all shows those that exist", id)
	}
	return newTransaction(described[id]), cmp.Or(err, resourceError("transactional ID", id, described[id].Err, ""))
}

func (a *app) transactionList() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List open transactions",
		Aliases: []string{"ls"},
		Args:    argCount(0, 0),
		Example: "  klamm transaction list\n  klamm transaction list --all",
	}

	cmd.Flags().BoolVar(&all, "all", false, "include the transactional IDs that have no open transaction")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, _ []string) error {
		states := openStates()
		if all {
			states = nil
		}
		found, err := s.listTransactions(ctx, states)
		if err != nil && len(found) == 0 {
			return err
		}
		rows := newTable("TRANSACTIONAL-ID", "STATE", "PRODUCER", "OPEN-FOR", "TIMEOUT")
		for _, t := range found {
			rows.add(t.ID, t.State, t.ProducerID, t.openFor(), t.timeout())
		}
		return errors.Join(err, a.print(found, rows))
	})
}

func (a *app) transactionDescribe() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe TRANSACTIONAL-ID",
		Short:             "Show a transaction's state, producer and partitions",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(transactionalIDs),
		Example:           "  klamm transaction describe billing-1",
	}

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		t, err := s.describeTransaction(ctx, args[0])
		if err != nil {
			return err
		}
		return a.print(t, t.tables()...)
	})
}

func (a *app) transactionAbort() *cobra.Command {
	var asking confirmFlags
	cmd := &cobra.Command{
		Use:               "abort TRANSACTIONAL-ID",
		Short:             "Abort an open transaction, and fence its producer",
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeFromCluster(transactionalIDs),
		Long:              "Abort an open transaction on all its partitions, and fence its producer. It shows the transaction, and asks.",
		Example:           "  klamm transaction abort billing-1",
	}

	asking.addFlags(cmd)

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		t, err := s.describeTransaction(ctx, args[0])
		if err != nil {
			return err
		}
		if t.State != stateOngoing {
			return fmt.Errorf("%q has no transaction that can be aborted; its state is %s", t.ID, t.State)
		}
		if err := a.print(t, t.tables()...); err != nil {
			return err
		}
		if proceed, err := a.confirm(asking); !proceed {
			return err
		}
		if err := s.abortTransaction(ctx, t); err != nil {
			return err
		}
		a.remark("Aborted the transaction of %s, and fenced its producer.", t.ID)
		return nil
	})
}

// abortTransaction does what a new producer with the same transactional ID would, and waits until the markers are written.
func (s *session) abortTransaction(ctx context.Context, shown transaction) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	now, err := s.describeTransaction(ctx, shown.ID)
	if err != nil {
		return err
	}
	if !now.isStill(shown) {
		return errors.New("that transaction has ended meanwhile, and nothing was changed")
	}

	// The coordinator begins the abort and asks for a retry. None is sent, as it could fence a producer that has just restarted.
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &shown.ID, shown.TimeoutMs
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	if code := kerr.ErrorForCode(resp.ErrorCode); code != nil && !errors.Is(code, kerr.ConcurrentTransactions) {
		return resourceError("transactional ID", shown.ID, code, "")
	}

	for {
		now, err := s.describeTransaction(ctx, shown.ID)
		ending := now.isOpen() && now.State != stateOngoing
		switch {
		case err != nil:
			return err
		case now.State == stateCompleteAbort:
			return nil
		case !ending && !now.isStill(shown):
			return fmt.Errorf("that transaction has ended, but may have committed first; the state of %q is now %s", now.ID, now.State)
		case !retry.Sleep(ctx, nil, pollInterval):
			return fmt.Errorf("the transaction is still in the state %s: %w", now.State, ctx.Err())
		}
	}
}
