//go:build parity

package parity

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func produceScenarios() []scenario {
	return []scenario{
		over("produce", producing, kmsg.Produce),
		over("produce-rules", producingAgainstRules, kmsg.Produce),
		over("produce-malformed", producingMalformed, kmsg.Produce),
		over("produce-old", oldProduce),
		over("recompress", recompressing),
	}
}

func codecs() []batch.Codec {
	return []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd}
}

func acks(n int16) func(*kmsg.ProduceRequest) { return func(r *kmsg.ProduceRequest) { r.Acks = n } }

// both joins the partitions of two requests into one.
func both(a, b *kmsg.ProduceRequest) *kmsg.ProduceRequest {
	if a.Topics[0].Topic == b.Topics[0].Topic {
		a.Topics[0].Partitions = append(a.Topics[0].Partitions, b.Topics[0].Partitions...)
	} else {
		a.Topics = append(a.Topics, b.Topics...)
	}
	return a
}

// unanswered sends a request that gets no reply, and records whether the connection survives it.
func (s *script) unanswered(label string, req *kmsg.ProduceRequest) {
	req.Acks, req.Version = 0, s.version(kmsg.Produce)
	if err := s.write(s.frame(req)); err != nil {
		panic(err)
	}
	s.do(label, findCoordinator(0, "g"))
}

func producing(s *script) {
	a, none := s.topic("a", 2), s.name("none")
	for _, codec := range codecs() {
		s.do(codec.String(), s.produce(a, 0, compressed(codec, records("v", 3))))
	}
	s.must("acks 1", with(s.produce(a, 0, plain(1)), acks(1)))
	s.must("no timeout", with(s.produce(a, 0, plain(1)), func(r *kmsg.ProduceRequest) { r.Acks, r.TimeoutMillis = 1, -1 }))
	s.must("nulls and headers", s.produce(a, 0, compressed(batch.None, []batch.Record{
		{Timestamp: -1}, {Timestamp: baseTime, Key: []byte{}, Value: []byte{}, Headers: []byte{4, 2, 'h', 2, 'v', 0, 1}},
	})))
	s.must("two partitions", both(s.produce(a, 1, plain(1)), s.produce(a, 0, plain(2))))
	s.do("good and unknown", both(s.produce(none, 0, plain(1)), s.produce(a, 0, plain(2))))
	s.do("unknown partitions", both(s.produce(a, 2, plain(1)), s.produce(a, -1, plain(1))))
	s.do("bad name", s.produce("a b", 0, plain(1)))
	s.do("no name", s.produce("", 0, plain(1)))
	s.do("acks 2", with(both(s.produce(a, 0, plain(1)), s.produce(none, 0, plain(1))), acks(2)))
	s.do("acks -2", with(s.produce(a, 0, plain(1)), acks(-2)))
	s.topicIDs["__consumer_offsets"] = s.peek(s.conn, metadata("__consumer_offsets")).(*kmsg.MetadataResponse).Topics[0].TopicID
	s.do("internal", s.produce("__consumer_offsets", 0, plain(1)))
	s.do("no topics", &kmsg.ProduceRequest{Acks: 1})
	s.do("no partitions", with(s.produce(a, 0, nil), func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions = nil }))
	s.unanswered("after acks 0", s.produce(a, 0, plain(1)))
	s.unanswered("after a failure with acks 0", s.produce(none, 0, plain(1)))
	s.must("trim", deleteRecords(a, 0, 2))
	s.must("after the trim", s.produce(a, 0, plain(1)))
	s.must("result", s.fetch(a, 0, 2))
	s.do("partition twice", both(s.produce(a, 1, plain(1)), s.produce(a, 1, plain(2))))
	s.must("result of partition twice", s.fetch(a, 1, 0))
}

func producingAgainstRules(s *script) {
	small := s.topic("small", 1, "max.message.bytes=200")
	large := []batch.Record{{Timestamp: baseTime, Value: bytes.Repeat([]byte("x"), 1000)}}
	s.do("too large", s.produce(small, 0, compressed(batch.None, large)))
	s.must("small once compressed", s.produce(small, 0, compressed(batch.Gzip, large)))
	s.must("expand", alter(topicResource, small, set("compression.type", "uncompressed")))
	s.do("too large once expanded", s.produce(small, 0, compressed(batch.Gzip, large)))
	s.must("limit records", alter(topicResource, small, unset("compression.type"), set("max.decompressed.message.bytes", "500")))
	s.do("a record too large", s.produce(small, 0, compressed(batch.Gzip, large)))

	strict := s.topic("strict", 1, "cleanup.policy=compact", "message.timestamp.before.max.ms=7200000")
	keyless := records("v", 4)
	keyless[1].Key, keyless[3].Key = nil, nil
	s.do("no key", s.produce(strict, 0, compressed(batch.None, keyless)))
	s.do("no key, compressed", s.produce(strict, 0, compressed(batch.LZ4, keyless)))
	s.do("too old", s.produce(strict, 0, stamped(baseTime, 5, baseTime)))
	s.do("too new", s.produce(strict, 0, stamped(time.Now().Add(2*time.Hour).UnixMilli())))
	keyless[2].Timestamp = 5
	s.do("no key and too old", s.produce(strict, 0, compressed(batch.None, keyless)))
	s.must("no time", s.produce(strict, 0, stamped(-1)))

	appended := s.topic("appended", 1, "message.timestamp.type=LogAppendTime", "min.insync.replicas=2")
	s.do("append time, and fewer replicas than the minimum", s.produce(appended, 0, stamped(5, 1<<60)))
	s.do("append time, compressed", with(s.produce(appended, 0, compressed(batch.Gzip, records("v", 2))), acks(1)))
	s.must("result", s.fetch(appended, 0, 0))

	segment := s.topic("segment", 1, "segment.bytes=1048576", "max.message.bytes=2000000")
	large[0].Value = make([]byte, 1<<20)
	s.do("larger than a segment", s.produce(segment, 0, compressed(batch.None, large)))
}

func producingMalformed(s *script) {
	gzipped := func() []byte { return compressed(batch.Gzip, records("v", 3)) }
	const firstRecord = batch.HeaderSize
	cases := []struct {
		label string
		data  []byte
	}{
		{"empty", []byte{}},
		{"five bytes", plain(1)[:5]},
		{"half a header", plain(1)[:30]},
		{"cut short", plain(3)[:70]},
		{"length too small", with([]byte(plain(1)), func(b []byte) { b[lengthAt+3] = 5 })},
		{"length below a header's", sealed(plain(1)[:40])},
		{"negative length", with([]byte(plain(1)), func(b []byte) { b[lengthAt] = 0xff })},
		{"two batches", slices.Concat(plain(1), plain(1))},
		{"bytes after the batch", append(plain(1), 1, 2, 3)},
		{"bad CRC", with([]byte(plain(1)), func(b []byte) { b[crcAt]++ })},
		{"magic 1", patched(plain(1), magicAt, int8(1))},
		{"magic 3", patched(plain(1), magicAt, int8(3))},
		{"base offset", patched(plain(1), 0, int64(5))},
		{"leader epoch", patched(plain(1), 12, int32(5))},
		{"no records", patched(plain(1)[:firstRecord], countAt, int32(0))},
		{"negative count", patched(plain(1), countAt, int32(-1))},
		{"count too high", patched(patched(plain(2), countAt, int32(3)), lastDeltaAt, int32(2))},
		{"count too low", patched(patched(plain(2), countAt, int32(1)), lastDeltaAt, int32(0))},
		{"count too high, compressed", patched(patched(gzipped(), countAt, int32(4)), lastDeltaAt, int32(3))},
		{"count too low, compressed", patched(patched(gzipped(), countAt, int32(2)), lastDeltaAt, int32(1))},
		{"last delta too high", patched(plain(2), lastDeltaAt, int32(5))},
		{"negative last delta", patched(plain(2), lastDeltaAt, int32(-1))},
		{"offset delta", patched(plain(2), firstRecord+3, int8(8))},
		{"record length", patched(plain(2), firstRecord, int8(2))},
		{"key length", patched(plain(1), firstRecord+4, int8(100))},
		{"negative header count", patched(plain(1), len(plain(1))-1, int8(1))},
		{"null header key", compressed(batch.None, []batch.Record{{Timestamp: baseTime, Headers: []byte{2, 1, 1}}})},
		{"wrong highest time", patched(plain(2), maxTimeAt, int64(5))},
		{"wrong highest time, compressed", patched(gzipped(), maxTimeAt, int64(5))},
		{"append time", patched(plain(1), attributesAt, int16(8))},
		{"control", patched(plain(1), attributesAt, int16(32))},
		{"marker", batch.BuildMarker(5, 0, 0, true, baseTime)},
		{"transactional, no producer", patched(plain(1), attributesAt, int16(16))},
		{"producer, no sequence", patched(plain(1), producerIDAt, int64(5))},
		{"unknown codec", patched(plain(1), attributesAt, int16(5))},
		{"not gzip", patched(plain(1), attributesAt, int16(batch.Gzip))},
		{"not snappy", patched(plain(1), attributesAt, int16(batch.Snappy))},
		{"not lz4", patched(plain(1), attributesAt, int16(batch.LZ4))},
		{"not zstd", patched(plain(1), attributesAt, int16(batch.Zstd))},
	}
	a := s.topic("a", 1)
	for _, c := range cases {
		end := s.peek(s.conn, listOffsets(a, -1, 0)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset
		s.do(c.label, s.produce(a, 0, c.data))
		s.must("stored after "+c.label, s.fetch(a, 0, end))
	}
}

// oldProduce sends the versions that are advertised for librdkafka's sake alone.
func oldProduce(s *script) {
	a := s.topic("a", 1)
	for version := range int16(3) {
		req := s.produce(a, 0, plain(1))
		req.Version = version
		s.raw("old", s.frame(req), req.ResponseKind())
	}
}

func recompressing(s *script) {
	for _, setting := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		a := s.topic(setting, 1, "compression.type="+setting)
		for _, codec := range codecs() {
			s.must(fmt.Sprint(codec, " to ", setting), s.produce(a, 0, compressed(codec, records("v", 2))))
		}
		s.must(setting, s.fetch(a, 0, 0))
		s.at(kmsg.Fetch, 9, func() { s.do(setting+" for an old consumer", s.fetch(a, 0, 0)) })
	}
}
