package cli

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/internal/admin/offsets"
	"github.com/klamm-mq/klamm/protocol"
)

const positionHelp = `A POSITION is one of:
  start, end             the first record, or after the last
  42                     that offset
  -10                    10 offsets before the end, in each partition
  15m, 2h, 7d            that long ago
  2026-03-01T12:00:00Z   that time; without a zone, or a date alone, it is local
One outside a partition's log becomes the nearer end, with a remark on standard error.`

// resolvePosition finds the position in every partition. With committed, the end is the last stable offset.
func (s *session) resolvePosition(
	ctx context.Context, topics kadm.TopicDetails, p offsets.Position, committed bool,
) (map[partitionID]offsets.Resolved, error) {
	resolved, err := offsets.Resolve(ctx, s.client, topics, p, committed)
	return byPartitionID(resolved), err
}

// listOffsets returns the offsets that it could learn, and one of the failures.
func (s *session) listOffsets(
	ctx context.Context, topics kadm.TopicDetails, timestamp int64, committed bool,
) (map[partitionID]int64, error) {
	listed, err := offsets.List(ctx, s.client, topics, timestamp, committed)
	return byPartitionID(listed), err
}

func byPartitionID[V any](values map[protocol.TopicPartition]V) map[partitionID]V {
	converted := make(map[partitionID]V, len(values))
	for tp, value := range values {
		converted[partitionID{tp.Topic, tp.Partition}] = value
	}
	return converted
}

// remarkOnPositions says where a position was replaced by another, in a few lines however many partitions there are.
func (a *app) remarkOnPositions(positions map[partitionID]offsets.Resolved) {
	const maxLines = 10
	replaced := 0
	for _, id := range sortedIDs(positions) {
		if positions[id].Remark == "" {
			continue
		}
		replaced++
		if replaced <= maxLines {
			a.remark("klamm: %s: %s", id, positions[id].Remark)
		}
	}
	if replaced > maxLines {
		a.remark("klamm: the position is also outside the log in %s", plural(replaced-maxLines, "more partition"))
	}
}
