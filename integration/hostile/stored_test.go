//go:build hostile

package hostile

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

const wideTopic, widePartitions = "wide", 200

// hoard is a buggy client's way of making the broker store ever more.
type hoard struct {
	name    string
	most    int // It must be refused before this many requests.
	refusal *kerr.Error
	store   func(ctx context.Context, c *protocol.Client, i int) (code int16)
}

func hoards() []hoard {
	return []hoard{
		{"producer IDs", 500_000, kerr.ThrottlingQuotaExceeded, produceAs},
		{"transactional IDs", 200_000, kerr.ThrottlingQuotaExceeded, func(ctx context.Context, c *protocol.Client, i int) int16 {
			req := &kmsg.InitProducerIDRequest{Version: 1, TransactionalID: new(fmt.Sprint("job-", i)), TransactionTimeoutMillis: 1000}
			return must(c.Do(ctx, req)).(*kmsg.InitProducerIDResponse).ErrorCode
		}},
		{"groups", 210_000, kerr.GroupMaxSizeReached, func(ctx context.Context, c *protocol.Client, i int) int16 {
			return commit(ctx, c, fmt.Sprint("job-", i), 1, "")
		}},
		{"offsets", 20_000, nil, func(ctx context.Context, c *protocol.Client, i int) int16 {
			return commit(ctx, c, fmt.Sprint("job-", i), widePartitions, "")
		}},
		{"offsets' metadata", 1000, nil, func(ctx context.Context, c *protocol.Client, i int) int16 {
			return commit(ctx, c, fmt.Sprint("job-", i), widePartitions, strings.Repeat("x", 4096))
		}},
		{"members' metadata", 1000, kerr.GroupMaxSizeReached, func(ctx context.Context, c *protocol.Client, i int) int16 {
			req := &kmsg.JoinGroupRequest{
				Version: 3, Group: fmt.Sprint("job-", i), SessionTimeoutMillis: 1_800_000,
				RebalanceTimeoutMillis: 1_800_000, ProtocolType: "x",
				Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "x", Metadata: make([]byte, 500<<10)}},
			}
			return must(c.Do(ctx, req)).(*kmsg.JoinGroupResponse).ErrorCode
		}},
	}
}

func produceAs(ctx context.Context, c *protocol.Client, i int) int16 {
	b := batch.Build(batch.Header{ProducerID: 1<<40 + int64(i)}, []batch.Record{{Timestamp: time.Now().UnixMilli()}})
	req := &kmsg.ProduceRequest{Version: 8, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: targetTopic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}}},
	}}
	return must(c.Do(ctx, req)).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
}

func commit(ctx context.Context, c *protocol.Client, group string, partitions int32, metadata string) int16 {
	topic := kmsg.OffsetCommitRequestTopic{Topic: wideTopic}
	for p := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Metadata: &metadata})
	}
	req := &kmsg.OffsetCommitRequest{Version: 7, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{topic}}
	return must(c.Do(ctx, req)).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
}

func (b *target) connect(clientID string) *protocol.Client {
	c := protocol.NewClient(func(context.Context) (net.Conn, error) { return b.dial(b.node.Addr), nil }, clientID)
	b.Cleanup(c.Close)
	return c
}

func TestStoredStateIsBounded(t *testing.T) {
	for _, h := range hoards() {
		t.Run(h.name, func(t *testing.T) {
			b, ctx := start(t), t.Context()
			must(kadm.NewClient(b.client).CreateTopic(ctx, widePartitions, 1, nil, wideTopic))
			b.transact("earlier")
			var next atomic.Int64
			together(16, func(int) {
				c, code := b.connect("buggy"), int16(0)
				for code == 0 && next.Load() < int64(h.most) {
					code = h.store(ctx, c, int(next.Add(1)))
				}
				// A commit is refused for its group or for its offsets, whichever meets the limit.
				forSize := code == kerr.GroupMaxSizeReached.Code || code == kerr.InvalidCommitOffsetSize.Code
				if h.refusal == nil && !forSize || h.refusal != nil && code != h.refusal.Code {
					t.Errorf("after %d requests, the last got %v", next.Load(), kerr.ErrorForCode(code))
				}
			})
			t.Logf("refused after %d requests", next.Load())
			b.transact("later")
			for i := range 100 {
				if code := commit(ctx, b.connect("good"), fmt.Sprint("service-", i), 1, ""); code != 0 {
					t.Fatalf("another client's new group got %v", kerr.ErrorForCode(code))
				}
			}
			b.expectRefusalsInMetrics()
			b.expectServed()
			b.expectWithinCap()
		})
	}
}

// transact commits a transaction with a new transactional ID, and so with a new producer.
func (b *target) transact(id string) {
	client := must(kgo.NewClient(kgo.SeedBrokers(b.node.Addr), kgo.TransactionalID(id), kgo.DisableClientMetrics()))
	defer client.Close()
	err := client.BeginTransaction()
	if err == nil {
		err = client.ProduceSync(b.Context(), &kgo.Record{Topic: targetTopic}).FirstErr()
	}
	if err == nil {
		err = client.EndTransaction(b.Context(), kgo.TryCommit)
	}
	if err != nil {
		b.Fatalf("the transaction of %s: %v", id, err)
	}
}

func (b *target) expectRefusalsInMetrics() {
	began := time.Now()
	req := must(http.NewRequestWithContext(b.Context(), http.MethodGet, "http://"+b.node.HTTPAddr+"/metrics", nil))
	resp := must(http.DefaultClient.Do(req))
	defer resp.Body.Close()
	page := string(must(io.ReadAll(resp.Body)))
	b.Logf("a scrape took %v", time.Since(began).Round(time.Millisecond))
	if !strings.Contains(page, "\nklamm_group_lag_unknown 0\n") || !strings.Contains(page, "\nklamm_group_lag_records{") {
		b.Error("the metrics lack some lag")
	}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "klamm_limit_refusals_total") && !strings.HasSuffix(line, " 0\n") {
			return
		}
	}
	b.Error("the metrics show no refusal")
}
