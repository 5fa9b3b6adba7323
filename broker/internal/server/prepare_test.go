package server

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
)

// longRecords counts how often it is asked to prepare.
type longRecords struct{ prepared atomic.Int32 }

func (*longRecords) Len() int            { return flushSize }
func (*longRecords) CopyTo([]byte) error { return nil }
func (*longRecords) Release()            {}
func (b *longRecords) PrepareNext()      { b.prepared.Add(1) }

func (b *longRecords) SendTo(c net.Conn) error {
	_, err := c.Write(pattern(b.Len()))
	return err
}

func TestRecordsPrepareOnlyIfNoRequestWaits(t *testing.T) {
	var records longRecords
	api := API{Key: int16(kmsg.Fetch), MaxVersion: 12, Inline: true, Handle: func(context.Context, *Request) Reply {
		topics := []kmsg.FetchResponseTopic{{Partitions: make([]kmsg.FetchResponseTopicPartition, 1)}}
		return Reply{Response: &kmsg.FetchResponse{Topics: topics}, Records: []protocol.Records{&records}}
	}}
	bubble(t, Options{APIs: []API{api}}, func(t *testing.T, h *harness) {
		c, fetch := h.connect(t), frame(1, &kmsg.FetchRequest{Version: 12})
		c.send(fetch, metadata(2))
		c.expect(1, 2)
		synctest.Wait()
		if records.prepared.Load() != 0 {
			t.Error("the records have kept a request waiting")
		}

		c.send(fetch)
		c.expect(1)
		synctest.Wait()
		if n := records.prepared.Load(); n != 1 {
			t.Errorf("the records have prepared %d times on an idle connection", n)
		}
	})
}
