package console

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/admin/manage"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func (r *pageRequest) produceForm() (*form, error) {
	topic, err := r.findTopic(r.FormValue("topic"))
	if err != nil {
		return nil, err
	}
	return &form{Title: "Produce to " + topic.Name, Submit: "Produce", Back: linkTo("topic", "name", topic.Name), Fields: []formField{
		{Name: "key", Label: "Key", Help: "Leave it empty for none."},
		{Name: "value", Label: "Value", Kind: "textarea"},
		{Name: "encoding", Label: "The key and the value are", Kind: "select", Choices: []string{"text", "hex", "base64"}},
		{Name: "headers", Label: "Headers", Kind: "textarea", Placeholder: "trace-id=42", Help: "One NAME=VALUE on each line."},
		{Name: "partition", Label: "Partition", Kind: "number", Help: "Leave it empty to choose by the key, as the Java client does."},
		{Name: "tombstone", Label: "Send no value (a tombstone)", Kind: "checkbox", Help: "In a compacted topic that deletes the key."},
	}}, nil
}

func (r *pageRequest) produce() (*change, error) {
	topic, err := r.findTopic(r.FormValue("topic"))
	if err != nil {
		return nil, err
	}
	record, err := r.typedRecord()
	if err != nil {
		return nil, err
	}
	partition, err := r.choosePartition(topic, record.Key)
	if err != nil {
		return nil, err
	}

	planned := &change{Next: linkTo("topic", "name", topic.Name)}
	if record.Value == nil {
		planned.Question, planned.Confirm = "Send a tombstone to "+topic.Name+"?", "Send the tombstone"
		planned.Notes = []string{fmt.Sprintf("If the topic is compacted, every record with the key %q is deleted for good.", record.Key)}
	}
	planned.apply = func() error {
		offset, err := r.sendRecord(topic, partition, record)
		planned.done = fmt.Sprintf("Produced a record to partition %d of %s, at offset %s.", partition, topic.Name, formatCount(offset))
		if r.may(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, topic.Name) {
			planned.Next = linkTo("records", "topic", topic.Name, "partition", fmt.Sprint(partition))
		}
		return err
	}
	return planned, nil
}

func (r *pageRequest) typedRecord() (record batch.Record, err error) {
	key, keyErr := r.bytesField("key")
	value, valueErr := r.bytesField("value")
	headers, headersErr := encodeHeaders(r.FormValue("headers"))
	record = batch.Record{Timestamp: time.Now().UnixMilli(), Value: append([]byte{}, value...), Headers: headers}
	if len(key) > 0 {
		record.Key = key
	}
	if r.text("tombstone") != "" {
		record.Value = nil
		if len(value) > 0 {
			err = badField("value", "A tombstone has no value.")
		}
	}
	return record, cmp.Or(keyErr, valueErr, headersErr, err)
}

// bytesField decodes a field by the form's encoding. A browser sends each line break of text as CRLF, whatever was typed.
func (r *pageRequest) bytesField(name string) (decoded []byte, err error) {
	typed, encoding := r.FormValue(name), cmp.Or(strings.ToLower(r.text("encoding")), "text")
	compact := strings.Join(strings.Fields(typed), "")
	switch encoding {
	case "text":
		return []byte(strings.ReplaceAll(typed, "\r\n", "\n")), nil
	case "hex":
		decoded, err = hex.DecodeString(strings.TrimPrefix(strings.ToLower(compact), "0x"))
	case "base64":
		decoded, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(compact, "="))
	default:
		return nil, badField("encoding", "The encoding must be text, hex or base64.")
	}
	if err != nil {
		return nil, badField(name, "The %s is not %s: %v.", name, encoding, err)
	}
	return decoded, nil
}

// encodeHeaders turns lines of NAME=VALUE into a record's list of headers.
func encodeHeaders(typed string) ([]byte, error) {
	var count int64
	var list []byte
	for line := range strings.Lines(typed) {
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		name, value, isPair := strings.Cut(line, "=")
		if !isPair || name == "" {
			return nil, badField("headers", "The line %q is not NAME=VALUE.", line)
		}
		for _, half := range []string{strings.TrimSpace(name), strings.TrimSpace(value)} {
			list = append(binary.AppendVarint(list, int64(len(half))), half...)
		}
		count++
	}
	return append(binary.AppendVarint(nil, count), list...), nil
}

func (r *pageRequest) choosePartition(topic *image.Topic, key []byte) (int32, error) {
	count := len(topic.Partitions)
	switch typed := r.text("partition"); {
	case typed != "":
		partition, err := strconv.Atoi(typed)
		if err != nil || partition < 0 || partition >= count {
			return 0, badField("partition", "The topic has partitions 0 to %d.", count-1)
		}
		return int32(partition), nil
	case key != nil:
		return int32(kgo.StickyKeyPartitioner(nil).ForTopic(topic.Name).Partition(&kgo.Record{Key: key}, count)), nil
	}
	return rand.Int32N(int32(count)), nil
}

// sendRecord sends one Produce request to the leader, and never a second, which could write the record twice. kgo's producer would also
// drop the broker's reason for a refusal.
func (r *pageRequest) sendRecord(topic *image.Topic, partition int32, record batch.Record) (offset int64, err error) {
	leader := topic.Partitions[partition].Leader
	if leader == image.NoLeader {
		return 0, statusError{http.StatusServiceUnavailable, fmt.Sprintf("Partition %d has no leader.", partition)}
	}
	req := kmsg.NewPtrProduceRequest()
	req.Acks = -1
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.ProduceRequestTopicPartition{
		{Partition: partition, Records: batch.Build(batch.NoProducer(), []batch.Record{record})},
	}}}
	resp, err := req.RequestWith(r.Context(), r.client().Broker(int(leader)))
	if err != nil {
		return 0, statusError{http.StatusServiceUnavailable, "The record may or may not have been written: " + explain(err)}
	}

	result := resp.Topics[0].Partitions[0]
	if result.ErrorCode == kerr.NotEnoughReplicasAfterAppend.Code {
		return 0, statusError{http.StatusServiceUnavailable, "The leader has the record, but too few replicas are in sync to confirm it."}
	}
	return result.BaseOffset, manage.ResponseError(result.ErrorCode, result.ErrorMessage)
}
