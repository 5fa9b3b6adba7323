package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"io"
	"math/bits"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// This file has the row clean, which compacts one partition, and its floor.

const (
	cleanKeys       = 2_000_000
	recordsPerKey   = 4
	recordsPerBatch = 128 // They make about the Java producer's batch.size.
)

// keyedLog is the log to compact. Every key occurs recordsPerKey times, in an order that is random and the same in every trial.
type keyedLog struct {
	keyAt  []int32 // It is indexed by offset.
	lastOf []int32 // It holds each key's last offset.
}

func newKeyedLog(keys int) keyedLog {
	l := keyedLog{keyAt: make([]int32, keys*recordsPerKey), lastOf: make([]int32, keys)}
	for offset := range l.keyAt {
		l.keyAt[offset] = int32(offset % keys)
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(l.keyAt), func(i, j int) { l.keyAt[i], l.keyAt[j] = l.keyAt[j], l.keyAt[i] })
	for offset, key := range l.keyAt {
		l.lastOf[key] = int32(offset)
	}
	return l
}

func (l keyedLog) survives(offset int64) bool { return int64(l.lastOf[l.keyAt[offset]]) == offset }

// eachBatch builds the log. A key is its number, and a value is 100 bytes that begin with the record's offset.
func (l keyedLog) eachBatch(timestamp time.Time, visit func(batch.Batch) error) error {
	records := make([]batch.Record, recordsPerBatch)
	for i := range records {
		records[i] = batch.Record{Timestamp: timestamp.UnixMilli(), Key: make([]byte, 8), Value: randomBytes(100)}
	}

	var offset uint64
	for keys := range slices.Chunk(l.keyAt, recordsPerBatch) {
		for i, key := range keys {
			binary.BigEndian.PutUint64(records[i].Key, uint64(key))
			binary.BigEndian.PutUint64(records[i].Value, offset)
			offset++
		}
		if err := visit(batch.Build(batch.NoProducer(), records[:len(keys)])); err != nil {
			return err
		}
	}
	return nil
}

// clean times one compaction, from the change of cleanup.policy until a consumer finds the last of the overwritten records gone.
func clean(ctx context.Context, t *trial) (figures, error) {
	top, err := t.createTopic(ctx, 1, map[string]string{"segment.ms": fmt.Sprint(time.Hour.Milliseconds()), "file.delete.delay.ms": "0"})
	if err != nil {
		return nil, err
	}
	l := newKeyedLog(t.scaled(cleanKeys))
	if err := l.produce(ctx, top); err != nil {
		return nil, err
	}
	if err := t.eachSegment(top, syncFile); err != nil {
		return nil, err
	}

	lastOverwritten := int64(len(l.keyAt) - 1)
	for l.survives(lastOverwritten) {
		lastOverwritten--
	}
	f, err := t.measureCleaning(ctx, l, func() error {
		compact := []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}
		altered, err := t.admin.AlterTopicConfigs(ctx, compact, top.name)
		if err != nil {
			return err
		}
		if altered[0].Err != nil {
			return altered[0].Err
		}
		return retryUntilOK(ctx, func() error { return top.checkGone(ctx, lastOverwritten) })
	})
	if err != nil {
		return nil, err
	}
	return f, l.verify(ctx, top)
}

func (t *trial) measureCleaning(ctx context.Context, l keyedLog, cleanLog func() error) (figures, error) {
	if err := resetPeak(t.Nodes); err != nil {
		return nil, err
	}
	took, used, err := t.measureWindow(ctx, cleanLog)
	if err != nil {
		return nil, err
	}
	records := float64(len(l.keyAt))
	return t.withMemory(figures{elapsed: millis(took), rate: records / took.Seconds(), cpu: micros(used) / records})
}

// produce writes the log, and then one record that is more than segment.ms younger. That rolls the segment, so that all may be cleaned.
func (l keyedLog) produce(ctx context.Context, top topic) error {
	w, err := top.dial(ctx, 0)
	if err != nil {
		return err
	}
	defer w.close()

	unanswered := 0
	send := func(b batch.Batch) error {
		if _, err := w.Write(produceRequest(top.name, 0, b)); err != nil {
			return err
		}
		if unanswered < inFlight-1 {
			unanswered++
			return nil
		}
		return w.nextAck(top.name)
	}
	if err := l.eachBatch(time.Now().Add(-2*time.Hour), send); err != nil {
		return err
	}

	err = send(batch.Build(batch.NoProducer(), []batch.Record{{Timestamp: time.Now().UnixMilli(), Key: []byte("end"), Value: []byte{}}}))
	for ; err == nil && unanswered > 0; unanswered-- {
		err = w.nextAck(top.name)
	}
	return err
}

// checkGone fails while the first partition has a record at offset. It asks for one batch, to add little to the broker's CPU time.
func (t topic) checkGone(ctx context.Context, offset int64) error {
	resp, err := ask(ctx, t.leaders[0], fetchRequest(t.name, 0, offset, 1))
	if err != nil {
		return err
	}
	fetched := resp.(*kmsg.FetchResponse).Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(fetched.ErrorCode); err != nil {
		return err
	}
	b, _, err := batch.Next(fetched.RecordBatches)
	if err != nil {
		return err
	}
	return b.Each(func(r batch.Record) error {
		if r.Offset == offset {
			return fmt.Errorf("%s has not been compacted", t.name)
		}
		return nil
	})
}

// verify demands that the partition holds the last record of every key, and no other.
func (l keyedLog) verify(ctx context.Context, top topic) error {
	w, err := top.dial(ctx, 0)
	if err != nil {
		return err
	}
	defer w.close()

	next, end, found := int64(0), int64(len(l.keyAt)), 0
	check := func(r batch.Record) error {
		if r.Offset < next {
			return fmt.Errorf("offset %d follows offset %d", r.Offset, next-1)
		}
		next = r.Offset + 1
		if r.Offset == end {
			return nil
		}
		intact := binary.BigEndian.Uint64(r.Key) == uint64(l.keyAt[r.Offset]) && binary.BigEndian.Uint64(r.Value) == uint64(r.Offset)
		if !intact || !l.survives(r.Offset) {
			return fmt.Errorf("the record at offset %d is not the last one that was written for its key", r.Offset)
		}
		found++
		return nil
	}

	for next <= end {
		records, err := w.fetch(top.name, 0, next)
		if err != nil {
			return err
		}
		for len(records) >= batch.HeaderSize && batch.Batch(records).Size() <= len(records) {
			b := batch.Batch(records[:batch.Batch(records).Size()])
			if err := eachChecked(b, check); err != nil {
				return err
			}
			next, records = b.LastOffset()+1, records[len(b):]
		}
	}
	if found != len(l.lastOf) {
		return fmt.Errorf("%d of %d keys are left", found, len(l.lastOf))
	}
	return nil
}

const floorLogName = "dirty.log"

// cleanFloor writes the same log to a file, and has the floor compact it.
func cleanFloor(ctx context.Context, t *trial) (figures, error) {
	file, err := os.Create(filepath.Join(t.Nodes[0].DataDir, floorLogName))
	if err != nil {
		return nil, err
	}
	l := newKeyedLog(t.scaled(cleanKeys))
	err = l.eachBatch(time.Now(), func(b batch.Batch) error {
		_, err := file.Write(b)
		return err
	})
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return nil, err
	}

	w, err := dial(ctx, t.Nodes[0].Addr)
	if err != nil {
		return nil, err
	}
	defer w.close()
	return t.measureCleaning(ctx, l, func() error {
		keys := int64(len(l.lastOf))
		var kept int64
		if err := errors.Join(binary.Write(w, binary.BigEndian, keys), binary.Read(w, binary.BigEndian, &kept)); err != nil {
			return err
		}
		if kept != keys {
			return fmt.Errorf("the floor kept %d records of %d keys", kept, keys)
		}
		return nil
	})
}

// serveCleaner is the floor of clean. It is told the number of keys, and answers with the number of records that it kept.
func serveCleaner(n floorNode) error {
	return n.accept(func(c net.Conn, path string) error {
		var keys int64
		if err := binary.Read(c, binary.BigEndian, &keys); err != nil {
			return err
		}
		dirty := filepath.Join(n.dir, floorLogName)
		survivors, err := findSurvivors(dirty, keys)
		if err != nil {
			return err
		}
		kept, err := copySurvivors(dirty, path, survivors)
		if err := errors.Join(err, os.Remove(dirty)); err != nil {
			return err
		}
		return binary.Write(c, binary.BigEndian, kept)
	})
}

// findSurvivors reads a log once, checks its CRCs, and says for each record whether it is its key's last.
func findSurvivors(path string, keys int64) ([]bool, error) {
	type slot struct{ hash, offset uint64 }
	table, seed := make([]slot, 1<<bits.Len64(uint64(keys*3/2))), maphash.MakeSeed()
	mask := uint64(len(table) - 1)
	var count uint64
	remember := func(r batch.Record) error {
		hash := maphash.Bytes(seed, r.Key) | 1<<63 // An empty slot has the hash 0.
		i := hash & mask
		for table[i].hash != 0 && table[i].hash != hash {
			i = (i + 1) & mask
		}
		table[i] = slot{hash, count}
		count++
		return nil
	}
	if err := scanFile(path, func(b batch.Batch) error { return eachChecked(b, remember) }); err != nil {
		return nil, err
	}

	survivors := make([]bool, count)
	for _, s := range table {
		if s.hash != 0 {
			survivors[s.offset] = true
		}
	}
	return survivors, nil
}

// copySurvivors reads a log again, and writes and syncs what is left of each batch, with a new CRC.
func copySurvivors(from, to string, survivors []bool) (kept int64, err error) {
	file, err := os.Create(to)
	if err != nil {
		return 0, err
	}
	out, table := bufio.NewWriterSize(file, 1<<20), crc32.MakeTable(crc32.Castagnoli)

	var filtered []byte
	keep := func(_ batch.Record, encoded []byte) error {
		if survivors[0] {
			filtered = append(filtered, encoded...)
			kept++
		}
		survivors = survivors[1:]
		return nil
	}
	err = scanFile(from, func(b batch.Batch) error {
		filtered = append(filtered[:0], b[:batch.HeaderSize]...)
		if err := b.EachEncoded(keep); err != nil {
			return err
		}
		binary.BigEndian.PutUint32(filtered, crc32.Checksum(filtered, table))
		_, err := out.Write(filtered)
		return err
	})
	return kept, errors.Join(err, out.Flush(), file.Sync(), file.Close())
}

// scanFile visits the batches of a file.
func scanFile(path string, visit func(batch.Batch) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()

	in := bufio.NewReaderSize(file, 256<<10)
	for {
		header, err := in.Peek(batch.HeaderSize)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		b, err := in.Peek(batch.Batch(header).Size())
		if err != nil {
			return err
		}
		if err := visit(b); err != nil {
			return err
		}
		_, _ = in.Discard(len(b)) // It cannot fail for bytes that Peek returned.
	}
}
