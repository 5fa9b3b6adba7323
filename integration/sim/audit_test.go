//go:build synctests

package sim

import (
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/sim/history"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// simulate calls audit after every scenario. This file only collects what the replicas hold; the rules are in package history.

const (
	readUncommitted int8 = 0
	readCommitted   int8 = 1

	// auditFetchBytes is small so that reads begin in the middle of transactions.
	auditFetchBytes = 4 << 10
	maxReported     = 4 // findings of one kind
)

// audit heals the cluster, reads every replica and runs the checker.
func (c *cluster) audit() {
	c.t.Helper()
	c.heal()
	var logs []history.Log
	c.eventually("every replica can be read to the same end", func() (err error) {
		logs, err = c.readLogs()
		return err
	})
	if c.hasBucket() {
		c.addRestoredReplicas(logs)
		defer c.auditOrphans()
	}
	reported := map[history.Kind]int{}
	for _, f := range c.history.Check(logs) {
		c.logf("finding: %v", f)
		reported[f.Kind]++
		if reported[f.Kind] <= maxReported {
			c.t.Errorf("finding: %v", f)
		}
	}
}

func (c *cluster) readLogs() (logs []history.Log, err error) {
	states, err := c.nodes[0].states()
	if err != nil {
		return nil, err
	}
	ends := map[partition]int64{}
	for p, s := range states {
		ends[p], err = c.settledEnd(p, s)
		if err != nil {
			return nil, err
		}
	}
	for p, s := range states {
		internal := systopic.Is(p.Topic) || p == schemasPartition()
		log := history.Log{
			Partition: p, Internal: internal || c.isSchedule(p.Topic) || strings.HasPrefix(p.Topic, deadLetterPrefix),
			Compacted: internal || c.compacted(p.Topic), Delay: c.delay(p.Topic),
		}
		start, err := c.commonStart(p, s, ends[p])
		if err != nil {
			return nil, err
		}
		for _, id := range s.Replicas {
			replica, err := c.node(id).readReplica(p, start, ends[p])
			if err != nil {
				return nil, err
			}
			log.Replicas = append(log.Replicas, replica)
		}
		logs = append(logs, log)
	}
	// A coordinator may have written, and a cleaner acted on that, meanwhile.
	for p, s := range states {
		if end, err := c.settledEnd(p, s); err != nil || end != ends[p] {
			return nil, errors.Join(err, fmt.Errorf("%v is still being written", p))
		}
	}
	return logs, nil
}

// settledEnd is the high watermark, once all replicas have it and no transaction is open.
func (c *cluster) settledEnd(p partition, s state) (int64, error) {
	leader := c.node(s.Leader)
	if leader == nil {
		return 0, fmt.Errorf("%v has no leader", p)
	}
	end, err := leader.latestOffset(p)
	if err != nil {
		return 0, err
	}
	for _, id := range s.Replicas {
		data, err := c.node(id).fetch(p, end, readCommitted)
		if err != nil {
			return 0, err
		}
		if data.HighWatermark != end || data.LastStableOffset != end {
			return 0, fmt.Errorf("%v ends at %d, but node %d has the high watermark %d and the last stable offset %d",
				p, end, id, data.HighWatermark, data.LastStableOffset)
		}
	}
	return end, nil
}

// commonStart is where every replica must have the log from. Only on a schedule does retention remove any.
func (c *cluster) commonStart(p partition, s state, end int64) (start int64, err error) {
	if !c.isSchedule(p.Topic) {
		return c.history.Trimmed(p), nil
	}
	for _, id := range s.Replicas {
		data, err := c.node(id).fetch(p, end, readUncommitted)
		if err != nil {
			return 0, err
		}
		start = max(start, data.LogStartOffset)
	}
	return start, nil
}

func (n *node) readReplica(p partition, start, end int64) (r history.Replica, err error) {
	r.Node = n.id
	r.All, r.Batches, err = n.read(p, start, end, readUncommitted)
	if err == nil {
		r.Committed, _, err = n.read(p, start, end, readCommitted)
	}
	return r, err
}

// read returns what the node serves from one offset up to another.
func (n *node) read(p partition, from, to int64, isolation int8) (records []history.Record, batches []history.Batch, err error) {
	opts := kgo.ProcessFetchPartitionOpts{Offset: from, Topic: p.Topic, Partition: p.Index, DisableCRCValidation: true}
	if isolation == readCommitted {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	for opts.Offset < to {
		data, err := n.fetch(p, opts.Offset, isolation)
		if err != nil {
			return nil, nil, err
		}
		for b, rest, err := batch.Next(data.RecordBatches); err == nil; b, rest, err = batch.Next(rest) {
			batches = append(batches, history.Batch{
				Base: b.BaseOffset(), Last: b.LastOffset(), LeaderEpoch: b.LeaderEpoch(), CRC: b.CRC(), Control: b.Control(),
			})
		}
		fetched, next := kgo.ProcessFetchPartition(opts, data, kgo.DefaultDecompressor(), nil)
		if fetched.Err != nil || next <= opts.Offset {
			return nil, nil, errors.Join(fetched.Err,
				fmt.Errorf("%v serves nothing at offset %d of %v, which ends at %d", n, opts.Offset, p, to))
		}
		for _, r := range fetched.Records {
			records = append(records, recordOf(r))
		}
		opts.Offset = next
	}
	return records, batches, nil
}

// recordOf takes a record's ID from its first header, since a tombstone has no value.
func recordOf(r *kgo.Record) history.Record {
	record := history.Record{Offset: r.Offset, Key: string(r.Key), Tombstone: r.Value == nil, TimestampMs: r.Timestamp.UnixMilli()}
	if len(r.Headers) > 0 {
		record.ID = string(r.Headers[0].Value)
	}
	if strings.HasPrefix(r.Topic, deadLetterPrefix) {
		record.Letter = letterOf(r)
	}
	for _, h := range r.Headers {
		if h.Key == "scheduled-for" {
			due, _ := time.Parse(time.RFC3339, string(h.Value)) // The checker refuses the zero time.
			record.ForMs = due.UnixMilli()
		}
	}
	if systopic.Is(r.Topic) {
		record.ID = fmt.Sprintf("%x", crc32.ChecksumIEEE(r.Value))
	} else if !record.Tombstone && !strings.HasPrefix(string(r.Value), record.ID) {
		record.ID += " with the value " + string(r.Value)
	}
	return record
}

// fetch is one consumer Fetch that does not wait. Followers answer it too.
func (n *node) fetch(p partition, offset int64, isolation int8) (*kmsg.FetchResponseTopicPartition, error) {
	want := kmsg.NewFetchRequestTopicPartition()
	want.Partition, want.FetchOffset, want.PartitionMaxBytes = p.Index, offset, auditFetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.IsolationLevel = -1, isolation
	req.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, Partitions: []kmsg.FetchRequestTopicPartition{want}}}
	resp, err := ask[*kmsg.FetchResponse](n, 12, req)
	if err != nil {
		return nil, err
	}
	if resp.ErrorCode != 0 {
		return nil, kerr.ErrorForCode(resp.ErrorCode)
	}
	data := &resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(data.ErrorCode); err != nil {
		return nil, fmt.Errorf("fetch offset %d of %v from %v: %w", offset, p, n, err)
	}
	return data, nil
}

func (n *node) latestOffset(p partition) (int64, error) {
	offset, _, err := n.latestOffsetAndEpoch(p)
	return offset, err
}

func (n *node) latestOffsetAndEpoch(p partition) (offset int64, leaderEpoch int32, err error) {
	want := kmsg.NewListOffsetsRequestTopicPartition()
	want.Partition, want.Timestamp = p.Index, -1
	req := kmsg.NewPtrListOffsetsRequest()
	req.ReplicaID = -1
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{want}}}
	resp, err := ask[*kmsg.ListOffsetsResponse](n, 7, req)
	if err != nil {
		return 0, 0, err
	}
	got := resp.Topics[0].Partitions[0]
	return got.Offset, got.LeaderEpoch, kerr.ErrorForCode(got.ErrorCode)
}
