//go:build parity

package parity

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// noteLetters waits until a partition has count letters, and notes each. Their batches are not compared, since either broker
// groups letters as they come. It returns the keys of the headers that are not Kafka's.
func (s *script) noteLetters(topic string, partition int32, count int) (ownHeaders []string) {
	var letters []string
	s.until("the letters are written", func() bool {
		letters, ownHeaders = nil, []string{}
		stored := s.peek(s.conn, s.fetch(topic, partition, 0)).(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches
		for b, rest, err := batch.Next(stored); err == nil; b, rest, err = batch.Next(rest) {
			_ = b.Each(func(r batch.Record) error {
				text := fmt.Sprintf("key %q (null %t), value %q (null %t), stamped lately %t;",
					r.Key, r.Key == nil, r.Value, r.Value == nil, time.Since(time.UnixMilli(r.Timestamp)).Abs() < 5*time.Minute)
				for key, value := range r.EachHeader {
					if strings.HasPrefix(string(key), protocol.DeadLetterPrefix) {
						text += fmt.Sprintf(" %s=%s", key, strings.TrimPrefix(string(value), s.prefix))
					} else {
						ownHeaders = append(ownHeaders, string(key))
					}
				}
				letters = append(letters, text)
				return nil
			})
		}
		return len(letters) >= count
	})
	s.note(fmt.Sprint("letters of partition ", partition), strings.Join(letters, "\n"))
	return ownHeaders
}

// writingLetters has partition 3 of a topic write to a dead-letter topic of two partitions.
func writingLetters(s *script, copies bool) {
	const source, target, hourMs = 3, 1, 3_600_000
	g, t, dlq := s.name("g"), s.topic("t", source+1), s.name("dlq")
	s.create(newTopic(dlq, 2, 1, config.DeadLetterEnable+"=true"))
	s.do("an internal name", alter(groupResource, g, set(config.DeadLetterTopic, "__dlq")))
	s.must("settings", alter(groupResource, g,
		set(config.DeadLetterTopic, dlq), set(config.DeadLetterCopy, fmt.Sprint(copies)), set("share.delivery.count.limit", "2")))

	old := time.Now().UnixMilli() - hourMs
	s.must("write", s.produce(t, source, batch.Build(batch.NoProducer(), []batch.Record{
		{Timestamp: old, Value: []byte("accepted")},
		{Timestamp: old, Key: []byte("k"), Value: []byte("rejected"), Headers: batch.WithHeaders(nil, "schema", "7")},
		{Timestamp: old, Value: []byte("released")},
	})))
	s.must("start", startShares(g, t, 0, source))
	a := s.sharer(g, "a", t)
	send := func(req kmsg.Request) {
		switch req := req.(type) {
		case *kmsg.ShareFetchRequest:
			req.Topics[0].Partitions[0].Partition = source
		case *kmsg.ShareAcknowledgeRequest:
			req.Topics[0].Partitions[0].Partition = source
		}
		s.note("errors", s.errorsIn(s.peek(a.conn, req)))
		a.session++
	}
	send(a.fetchRequest(10))
	send(a.ackRequest(ackOf(0, 2, accept, reject, release)))
	s.noteLetters(dlq, target, 1)
	send(a.fetchRequest(10))
	send(a.ackRequest(ackOf(2, 2, release)))
	if own := s.noteLetters(dlq, target, 2); copies {
		s.note("own headers of a copy", own)
	} else {
		s.note("own headers", own)
	}
}

func creatingDeadLetterTopic(s *script) {
	g, t := s.queue(1)
	dlq := s.name("dlq")
	s.must("settings", alter(groupResource, g, set(config.DeadLetterTopic, dlq)))
	a := s.sharer(g, "a", t)
	a.ask("fetches", a.fetchRequest(1))
	a.ask("rejects", a.ackRequest(ackOf(0, 0, reject)))
	s.until("the topic is there", func() bool {
		created := s.peek(s.conn, metadata(dlq)).(*kmsg.MetadataResponse).Topics[0]
		s.topicIDs[dlq] = created.TopicID
		return created.ErrorCode == 0
	})
	s.settleMetadata()
	s.must("its setting", describeConfigs(topicResource, dlq, config.DeadLetterEnable))
	s.noteLetters(dlq, 0, 1)
}
