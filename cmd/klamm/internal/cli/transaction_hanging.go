package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

const hangingHelp = `A transaction hangs if it is open in a partition but not at any coordinator. No timeout ends it, so it holds
read_committed consumers back for good. A transaction whose ID you may not describe looks the same.`

// hangingTransaction is open in one partition, and no coordinator is going to end it there (KIP-664).
type hangingTransaction struct {
	Topic            string `json:"topic"`
	Partition        int32  `json:"partition"`
	StartOffset      int64  `json:"start_offset"`
	ProducerID       int64  `json:"producer_id"`
	ProducerEpoch    int16  `json:"producer_epoch"`
	CoordinatorEpoch int32  `json:"coordinator_epoch"`
	LastTimestampMs  int64  `json:"last_timestamp_ms"`
}

// producerIn is one producer in one partition.
type producerIn struct {
	partitionID
	producer int64
}

func (h hangingTransaction) key() producerIn {
	return producerIn{partitionID{h.Topic, h.Partition}, h.ProducerID}
}

func (a *app) printHanging(hanging []hangingTransaction) error {
	rows := newTable("TOPIC", "PARTITION", "START-OFFSET", "PRODUCER", "EPOCH", "LAST-RECORD")
	for _, h := range hanging {
		last := time.UnixMilli(h.LastTimestampMs).Format(time.RFC3339)
		rows.add(h.Topic, h.Partition, h.StartOffset, h.ProducerID, h.ProducerEpoch, last)
	}
	if len(hanging) == 0 {
		rows = sentenceTable("No transaction hangs.")
	}
	return a.print(orEmpty(hanging), rows)
}

// openInPartitions returns the transactions that the partitions' leaders hold open, hanging or not.
func (s *session) openInPartitions(ctx context.Context, partitions kadm.TopicsSet) (open []hangingTransaction, err error) {
	if len(partitions) == 0 {
		return nil, nil // kadm would take that for all of them.
	}
	described, err := s.admin.DescribeProducers(ctx, partitions)
	for _, p := range described.SortedPartitions() {
		err = cmp.Or(err, partitionError(partitionID{p.Topic, p.Partition}, p.Err, p.ErrMessage))
		for _, d := range p.ActiveProducers.Sorted() {
			if d.CurrentTxnStartOffset >= 0 {
				open = append(open, hangingTransaction{
					d.Topic, d.Partition, d.CurrentTxnStartOffset, d.ProducerID, d.ProducerEpoch, d.CoordinatorEpoch, d.LastTimestamp,
				})
			}
		}
	}
	return open, err
}

// findHanging asks the partitions, then the coordinators, and then the partitions again. A coordinator knows of a partition before
// the transaction's first record there and until its marker, so one that was open all that time and unknown in between hangs.
// It fails rather than judge without an answer from all of them.
func (s *session) findHanging(ctx context.Context, partitions kadm.TopicsSet) ([]hangingTransaction, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	before, err := s.openInPartitions(ctx, partitions)
	if err != nil || len(before) == 0 {
		return nil, err
	}
	coordinated, err := s.listTransactions(ctx, openStates())
	if err != nil {
		return nil, err
	}

	suspects := map[producerIn]int64{} // The values are start offsets.
	for _, h := range before {
		suspects[h.key()] = h.StartOffset
	}
	for _, t := range coordinated {
		for topic, indexes := range t.Partitions {
			for _, index := range indexes {
				delete(suspects, producerIn{partitionID{topic, index}, t.ProducerID})
			}
		}
	}

	again := kadm.TopicsSet{}
	for suspect := range suspects {
		again.Add(suspect.topic, suspect.partition)
	}
	after, err := s.openInPartitions(ctx, again)
	return slices.DeleteFunc(after, func(h hangingTransaction) bool {
		start, suspected := suspects[h.key()]
		return !suspected || start != h.StartOffset
	}), err
}

func (a *app) transactionHanging() *cobra.Command {
	var partitions []int32
	cmd := &cobra.Command{
		Use:               "hanging [TOPIC...]",
		Short:             "Find transactions that no coordinator will end",
		Aliases:           []string{"find-hanging"},
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long:              "Find hanging transactions in some topics, or in all.\n" + hangingHelp,
		Example:           "  klamm transaction hanging\n  klamm transaction hanging orders --partition 3",
	}

	cmd.Flags().Int32SliceVarP(&partitions, "partition", "p", nil, "only these partitions, as `NUMBER,...`")

	return a.onlineCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		topics, err := s.selectPartitions(ctx, args, partitions)
		if err != nil {
			return err
		}
		hanging, err := s.findHanging(ctx, topics.TopicsSet())
		if err != nil {
			return err
		}
		return a.printHanging(hanging)
	})
}

func (a *app) transactionAbortHanging() *cobra.Command {
	var (
		asking confirmFlags
		start  int64
	)
	cmd := &cobra.Command{
		Use:               "abort-hanging TOPIC PARTITION --start-offset OFFSET",
		Short:             "Abort a hanging transaction in one partition",
		Args:              argCount(2, 2),
		ValidArgsFunction: a.completeFromCluster(topicNames),
		Long: "Abort a transaction that klamm transaction hanging has found. It shows the transaction, and asks.\n" +
			hangingHelp,
		Example: "  klamm transaction abort-hanging orders 3 --start-offset 1042",
	}

	cmd.Flags().Int64Var(&start, "start-offset", 0, "the `OFFSET` of the transaction's first record")
	asking.addFlags(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("start-offset"))

	return a.longRunningCommand(cmd, func(ctx context.Context, s *session, args []string) error {
		id, err := parsePartition(args)
		if err != nil {
			return err
		}
		h, err := s.hangingAt(ctx, id, start)
		if err != nil {
			return err
		}
		if err := a.printHanging([]hangingTransaction{h}); err != nil {
			return err
		}
		a.remark("Go on only if you may describe every transactional ID, or this may abort a part of a live transaction.")
		if proceed, err := a.confirm(asking); !proceed {
			return err
		}
		if err := s.abortHanging(ctx, id, start); err != nil {
			return err
		}
		a.remark("Aborted the transaction at offset %d of %s.", start, id)
		return nil
	})
}

// hangingAt fails for a transaction that a coordinator knows. A marker in one of its partitions would let the rest of it commit.
func (s *session) hangingAt(ctx context.Context, id partitionID, start int64) (hangingTransaction, error) {
	topics, err := s.selectPartitions(ctx, []string{id.topic}, []int32{id.partition})
	if err != nil {
		return hangingTransaction{}, err
	}
	hanging, err := s.findHanging(ctx, topics.TopicsSet())
	if err != nil {
		return hangingTransaction{}, err
	}
	if i := slices.IndexFunc(hanging, func(h hangingTransaction) bool { return h.StartOffset == start }); i >= 0 {
		return hanging[i], nil
	}
	return hangingTransaction{}, fmt.Errorf("no hanging transaction starts at offset %d of %s; "+
		"klamm transaction hanging lists them, and klamm transaction abort ends one that has a coordinator", start, id)
}

// abortHanging looks again before it writes the marker, since the user may have taken long to answer.
func (s *session) abortHanging(ctx context.Context, id partitionID, start int64) error {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	h, err := s.hangingAt(ctx, id, start)
	if err != nil {
		return err
	}

	// The epoch is that of the producer's last marker, or the lowest if it has none, so that this one fences no coordinator.
	results, err := s.admin.WriteTxnMarkers(ctx, kadm.TxnMarkers{
		ProducerID: h.ProducerID, ProducerEpoch: h.ProducerEpoch, CoordinatorEpoch: max(h.CoordinatorEpoch, 0),
		Topics: kadm.TopicsSet{id.topic: {id.partition: {}}},
	})
	results.EachPartition(func(p kadm.TxnMarkersPartitionResponse) { err = errors.Join(err, partitionError(id, p.Err, "")) })
	return err
}
