//go:build parity

package parity

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol/batch"
)

func fetchScenarios() []scenario {
	return []scenario{
		over("fetch", fetching, kmsg.Fetch),
		over("fetch-limits", fetchingWithLimits, kmsg.Fetch),
		over("fetch-sessions", fetchingInSessions, kmsg.Fetch),
		over("list-offsets", listingOffsets, kmsg.ListOffsets),
		over("epochs", askingEpochEnds, kmsg.OffsetForLeaderEpoch),
		over("delete-records", deletingRecords, kmsg.DeleteRecords),
	}
}

// filled creates a topic with three batches of two records in each partition.
func (s *script) filled(suffix string, partitions int32) string {
	topic := s.topic(suffix, partitions)
	for p := range partitions {
		for range 3 {
			s.must("fill", s.produce(topic, p, plain(2)))
		}
	}
	return topic
}

func inPartition(req *kmsg.FetchRequest, f func(*kmsg.FetchRequestTopicPartition)) *kmsg.FetchRequest {
	f(&req.Topics[0].Partitions[0])
	return req
}

func (s *script) asReplica(id int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.ReplicaID = id
	if s.version(kmsg.Fetch) >= 15 {
		req.ReplicaState.ID = id
	}
	return req
}

func fetching(s *script) {
	a, none := s.filled("a", 2), s.name("none")
	for _, offset := range []int64{0, 3, 6, 7, -1} {
		s.do(fmt.Sprint("from ", offset), s.fetch(a, 0, offset))
		s.do(fmt.Sprint("committed from ", offset), s.fetchCommitted(a, 0, offset))
	}
	s.do("unknown partitions", fetchOf(s.fetchTopic(a, 4, 1, 9, 0, -1)))
	s.do("unknown topic", fetchOf(s.fetchTopic(none, 0, 0), s.fetchTopic(a, 4, 0)))
	s.do("no name", s.fetch("", 0, 0))
	s.do("partition twice", fetchOf(s.fetchTopic(a, 0, 0), s.fetchTopic(a, 4, 1, 0)))
	s.do("nothing", fetchOf())
	s.do("unknown isolation", with(s.fetch(a, 0, 4), func(r *kmsg.FetchRequest) { r.IsolationLevel = 2 }))
	s.do("debugging", s.asReplica(-2, s.fetch(a, 0, 4)))
	s.do("as a follower", s.asReplica(7, s.fetch(a, 0, 4)))
	s.do("rack", with(s.fetch(a, 0, 4), func(r *kmsg.FetchRequest) { r.Rack = "r" }))
	for _, epoch := range []int32{0, 1, -2} {
		s.do(fmt.Sprint("leader epoch ", epoch), inPartition(s.fetch(a, 0, 4), func(p *kmsg.FetchRequestTopicPartition) {
			p.CurrentLeaderEpoch = epoch
		}))
		for _, offset := range []int64{4, 9} {
			s.do(fmt.Sprint("last epoch ", epoch, " at ", offset),
				inPartition(s.fetch(a, 0, offset), func(p *kmsg.FetchRequestTopicPartition) { p.LastFetchedEpoch = epoch }))
		}
	}
	s.must("trim", deleteRecords(a, 0, 3))
	s.do("before the start", s.fetch(a, 0, 2))
	s.must("at the start", s.fetch(a, 0, 3))
	s.must("write zstd", s.produce(a, 1, compressed(batch.Zstd, records("z", 1))))
	s.do("zstd", s.fetch(a, 1, 6))
}

func waiting(req *kmsg.FetchRequest, ms, minBytes int32) *kmsg.FetchRequest {
	req.MaxWaitMillis, req.MinBytes = ms, minBytes
	return req
}

func fetchingWithLimits(s *script) {
	a, size := s.filled("a", 2), int32(len(plain(2)))
	for _, limit := range []int32{-1, 0, 1, size, size + 5, 2*size - 1, 3 * size, 4 * size} {
		s.do(fmt.Sprint("request limit ", limit),
			with(fetchOf(s.fetchTopic(a, 0, 1, 0)), func(r *kmsg.FetchRequest) { r.MaxBytes = limit }))
		s.do(fmt.Sprint("partition limit ", limit), with(fetchOf(s.fetchTopic(a, 0, 1, 0)), func(r *kmsg.FetchRequest) {
			r.Topics[0].Partitions[0].PartitionMaxBytes, r.Topics[0].Partitions[1].PartitionMaxBytes = limit, limit
		}))
	}
	s.must("nothing comes", waiting(s.fetch(a, 0, 6), 10, 1))
	s.must("too little comes", waiting(s.fetch(a, 0, 4), 10, 1000))
	// These would outlast the script's patience if they waited in vain.
	const forever = 600_000
	s.must("no minimum", waiting(s.fetch(a, 0, 6), forever, 0))
	s.do("an error ends the wait", waiting(fetchOf(s.fetchTopic(a, 6, 0), s.fetchTopic(a, 99, 1)), forever, 1))
	s.do("an unknown partition alone", waiting(s.fetch(a, 5, 0), forever, 1))
	var woken *pending
	s.on(s.node(1), func() { woken = s.start("woken", waiting(s.fetch(a, 0, 6), forever, 1)) })
	s.must("wake", s.produce(a, 0, plain(1)))
	woken.finish()
}

func fetchingInSessions(s *script) {
	a, b := s.filled("a", 2), s.topic("b", 1)
	var id int32
	in := func(label string, epoch int32, topics ...kmsg.FetchRequestTopic) int32 {
		req := fetchOf(topics...)
		req.SessionID, req.SessionEpoch = id, epoch
		if label == "forget" {
			req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: a, TopicID: s.id(a), Partitions: []int32{1, 7}}}
		}
		return s.do(label, req).(*kmsg.FetchResponse).SessionID
	}
	in("open with nothing", 0)
	id = in("open", 0, s.fetchTopic(a, 4, 0, 1))
	in("not moved on", 1)
	in("moved on", 2, s.fetchTopic(a, 6, 0, 1))
	s.must("write", s.produce(a, 1, plain(1)))
	in("one has news", 3)
	in("repeated epoch", 3)
	in("skipped epoch", 9)
	in("forget", 4)
	in("add", 5, s.fetchTopic(b, 0, 0))
	s.must("trim", deleteRecords(a, 0, 2))
	in("a new start", 6)
	in("add unknown", 7, s.fetchTopic(a, 0, 5), s.fetchTopic(s.name("none"), 0, 0))
	in("errors repeat", 8)
	s.must("delete", deleteTopics(b))
	in("deleted", 9)
	if s.version(kmsg.Fetch) >= 13 {
		s.at(kmsg.Fetch, 12, func() { in("by name in a session by ID", 10) })
	}
	in("close", -1, s.fetchTopic(a, 6, 0))
	in("closed", 10)
	id = 0
	in("an epoch with no session", 4, s.fetchTopic(a, 6, 0))
	id = in("open again", 0, s.fetchTopic(a, 6, 1))
	in("forget", 1)
	in("emptied", 2)
}

func listingOffsets(s *script) {
	a := s.topic("a", 2)
	ask := func(label string, partition int32) {
		for _, time := range []int64{-1, -2, -3, -4, -5, -6, -7, 0} {
			s.do(fmt.Sprint(label, " ", time), listOffsets(a, time, partition))
		}
		for _, time := range []int64{10, 11, 25, 40, 41} {
			s.do(fmt.Sprint(label, " base+", time), listOffsets(a, baseTime+time, partition))
		}
	}
	s.must("write", s.produce(a, 0, stamped(baseTime+10, baseTime+30, baseTime+20)))
	s.must("write", s.produce(a, 0, stamped(baseTime+5, baseTime+40, baseTime+40)))
	ask("full", 0)
	ask("empty", 1)
	s.must("trim", deleteRecords(a, 0, 2))
	ask("trimmed", 0)
	s.must("trim past the highest time", deleteRecords(a, 0, 5))
	ask("nearly emptied", 0)
	s.must("write no time", s.produce(a, 1, stamped(-1)))
	ask("timeless", 1)
	s.do("unknown partitions", listOffsets(a, -1, 1, 5, -1))
	s.do("unknown topic", listOffsets(s.name("none"), -1, 0))
	s.do("twice", listOffsets(a, -1, 0, 1, 0))
	s.do("no partitions", listOffsets(a, -1))
	s.do("unknown isolation", with(listOffsets(a, -1, 0), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 2 }))
	for _, id := range []int32{-2, 7} {
		s.do(fmt.Sprint("replica ", id), with(listOffsets(a, -1, 0), func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = id }))
	}
	for _, epoch := range []int32{0, 1, -2} {
		s.do(fmt.Sprint("epoch ", epoch), with(listOffsets(a, -1, 0), func(r *kmsg.ListOffsetsRequest) {
			r.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
		}))
	}
}

func askingEpochEnds(s *script) {
	a, empty := s.filled("a", 1), s.topic("empty", 1)
	for _, epoch := range []int32{0, 1, -1, -2} {
		s.do(fmt.Sprint("epoch ", epoch), epochEnd(a, 0, -1, epoch))
		s.do(fmt.Sprint("empty, epoch ", epoch), epochEnd(empty, 0, -1, epoch))
		s.do(fmt.Sprint("current epoch ", epoch), epochEnd(a, 0, epoch, 0))
	}
	s.do("unknown partition", epochEnd(a, 4, -1, 0))
	s.do("unknown topic", epochEnd(s.name("none"), 0, -1, 0))
}

func deletingRecords(s *script) {
	a := s.filled("a", 1)
	for _, offset := range []int64{0, 3, 1, 7, -2, 6, -1} {
		s.do(fmt.Sprint("before ", offset), deleteRecords(a, 0, offset))
		s.must("start", listOffsets(a, -2, 0))
	}
	s.do("unknown partition", deleteRecords(a, 3, 0))
	s.do("unknown topic", deleteRecords(s.name("none"), 0, 0))
	s.do("internal", deleteRecords("__consumer_offsets", 0, 0))
	for _, policy := range []string{"compact", "compact,delete", ""} {
		s.must("set the policy", alter(topicResource, a, set("cleanup.policy", policy)))
		s.do("policy "+policy, deleteRecords(a, 0, -1))
	}
}
