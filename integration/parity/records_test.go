//go:build parity

package parity

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// fetched is record bytes, decoded so that two compressors need not agree.
type fetched struct {
	Batches  []fetchedBatch
	Fragment bool
}

type fetchedBatch struct {
	Offsets, Attributes         string
	LeaderEpoch, Sequence       int32
	Producer                    struct{ ProducerID int64 }
	Epoch                       int16
	BaseTimestamp, MaxTimestamp int64
	Records                     []fetchedRecord
	Fault                       string
}

type fetchedRecord struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           string
}

func decodeRecords(data []byte) (f fetched) {
	for len(data) >= batch.HeaderSize && batch.Batch(data).Size() <= len(data) {
		b := batch.Batch(data[:batch.Batch(data).Size()])
		data = data[len(b):]
		out := fetchedBatch{
			Offsets: fmt.Sprint(b.BaseOffset(), "-", b.LastOffset()), Attributes: fmt.Sprintf("%x", []byte(b[21:23])),
			LeaderEpoch: b.LeaderEpoch(), Sequence: b.BaseSequence(), Epoch: b.ProducerEpoch(),
			BaseTimestamp: b.BaseTimestamp(), MaxTimestamp: b.MaxTimestamp(),
		}
		out.Producer.ProducerID = b.ProducerID()
		err := cmp.Or(b.CheckCRC(), b.Each(func(r batch.Record) error {
			out.Records = append(out.Records, fetchedRecord{
				r.Offset, r.Timestamp, slices.Clone(r.Key), slices.Clone(r.Value), fmt.Sprintf("%q", r.Headers),
			})
			return nil
		}))
		if err != nil {
			out.Fault = err.Error()
		}
		f.Batches = append(f.Batches, out)
	}
	f.Fragment = len(data) > 0
	return f
}

// dropLaterAborts takes out and counts the aborted transactions that begin after a reply's last record, so that
// the others can be compared exactly.
func dropLaterAborts(resp *kmsg.FetchResponse) (dropped int) {
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			p, last := &t.Partitions[i], int64(-1)
			for b, rest, err := batch.Next(p.RecordBatches); err == nil; b, rest, err = batch.Next(rest) {
				last = b.LastOffset()
			}
			dropped += len(p.AbortedTransactions)
			p.AbortedTransactions = slices.DeleteFunc(p.AbortedTransactions,
				func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
					return a.FirstOffset > last
				})
			dropped -= len(p.AbortedTransactions)
		}
	}
	return dropped
}
