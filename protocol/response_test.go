package protocol

import (
	"bytes"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// sink is a connection that keeps what is written to it.
type sink struct {
	net.Conn
	written         []byte
	writes, largest int
}

func (s *sink) Write(p []byte) (int, error) {
	s.written, s.writes, s.largest = append(s.written, p...), s.writes+1, max(s.largest, len(p))
	return len(p), nil
}

type memoryRecords struct {
	bytes          []byte
	err            error
	sent, released int
}

func (m *memoryRecords) Len() int              { return len(m.bytes) }
func (m *memoryRecords) Release()              { m.released++ }
func (m *memoryRecords) CopyTo(p []byte) error { copy(p, m.bytes); return m.err }
func (m *memoryRecords) SendTo(c net.Conn) error {
	m.sent++
	_, _ = c.Write(m.bytes)
	return m.err
}

// preparingRecords notes how much had been written when it was asked to prepare.
type preparingRecords struct {
	*memoryRecords
	conn       *sink
	preparedAt []int
}

func (p *preparingRecords) PrepareNext() { p.preparedAt = append(p.preparedAt, len(p.conn.written)) }

func TestRecordsPrepareOnceTheWholeReplyIsWritten(t *testing.T) {
	for _, sendErr := range []error{nil, net.ErrClosed} {
		var c sink
		var w Responses
		resp, records := fetchOf(sendfileSize, sendfileSize)
		first := &preparingRecords{memoryRecords: records[0].(*memoryRecords), conn: &c}
		records[0], records[1].(*memoryRecords).err = first, sendErr
		if err := w.Add(1, resp, records); err != nil {
			t.Fatal(err)
		}

		var want []int
		w.PrepareAfterFlush()
		if w.Flush(&c, func() {}) == nil {
			want = []int{len(responseFrame(1, resp))}
		}
		if !slices.Equal(first.preparedAt, want) || (want == nil) != (sendErr != nil) {
			t.Errorf("with the error %v, it has prepared at %v and not at %v", sendErr, first.preparedAt, want)
		}
	}
}

func responseFrame(correlationID int32, resp kmsg.Response) []byte {
	header := kbin.AppendInt32(nil, correlationID)
	if resp.IsFlexible() {
		header = append(header, 0)
	}
	return kbin.AppendBytes(nil, resp.AppendTo(header))
}

func fetchOf(sizes ...int) (*kmsg.FetchResponse, []Records) {
	resp := &kmsg.FetchResponse{Version: 17, Topics: make([]kmsg.FetchResponseTopic, 1)}
	var records []Records
	for i, size := range sizes {
		p := kmsg.NewFetchResponseTopicPartition()
		p.RecordBatches = bytes.Repeat([]byte{byte(i)}, size)
		resp.Topics[0].Partitions = append(resp.Topics[0].Partitions, p)
		records = append(records, &memoryRecords{bytes: p.RecordBatches})
	}
	return resp, records
}

func TestFetchEncodesAsKmsgDoes(t *testing.T) {
	if newest := new(kmsg.FetchResponse).MaxVersion(); newest != fetchMaxVersion {
		t.Fatalf("kmsg has Fetch v%d", newest)
	}
	rapid.Check(t, func(t *rapid.T) {
		var resp kmsg.FetchResponse
		fill(t, reflect.ValueOf(&resp).Elem(), rapid.Bool().Draw(t, "tags"))
		var w Responses
		var want []byte
		for resp.Version = fetchMinVersion; resp.Version <= fetchMaxVersion; resp.Version++ {
			var records []Records
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					records = append(records, nil)
					if len(p.RecordBatches)%3 > 0 {
						records[len(records)-1] = &memoryRecords{bytes: p.RecordBatches}
					}
				}
			}
			if err := w.Add(9, &resp, records); err != nil {
				t.Fatal(err)
			}
			expected := resp
			if resp.Version < 16 {
				expected.Brokers = nil // kmsg would write them from v12, which Kafka's schema forbids.
			}
			want = append(want, responseFrame(9, &expected)...)
		}
		var c sink
		if n, err := w.Len(), w.Flush(&c, func() {}); n != len(want) || err != nil || !bytes.Equal(c.written, want) {
			t.Fatalf("%v; got\n%x, want\n%x", err, c.written, want)
		}
	})
}

func TestFetchNeverHasNullRecords(t *testing.T) {
	resp, _ := fetchOf(0)
	want := responseFrame(1, resp)
	resp.Topics[0].Partitions[0].RecordBatches = nil
	var w Responses
	var c sink
	if w.Add(1, resp, nil) != nil || w.Flush(&c, func() {}) != nil || !bytes.Equal(c.written, want) {
		t.Errorf("got %x, want %x", c.written, want)
	}
}

func TestSmallRangesShareAWriteAndLargeOnesAreSent(t *testing.T) {
	for _, c := range []struct {
		sizes  []int
		writes int
	}{
		{[]int{100, 0, sendfileSize - 1}, 1},
		{[]int{100, sendfileSize, 100}, 3},
		{slices.Repeat([]int{10_000}, 100), 4},
	} {
		resp, records := fetchOf(c.sizes...)
		var w Responses
		var conn sink
		if w.Add(1, resp, records) != nil || w.Flush(&conn, func() {}) != nil || !bytes.Equal(conn.written, responseFrame(1, resp)) {
			t.Errorf("%v: wrong bytes", c.sizes)
		}
		if conn.writes != c.writes || conn.largest > stagingSize+100 {
			t.Errorf("%v: %d writes of up to %d bytes", c.sizes, conn.writes, conn.largest)
		}
		for _, r := range records {
			if m := r.(*memoryRecords); m.released != 1 || (m.sent == 1) != (m.Len() >= sendfileSize) {
				t.Errorf("%d bytes were sent %d times and released %d", m.Len(), m.sent, m.released)
			}
		}
	}
}

func TestFailuresReleaseRecords(t *testing.T) {
	for name, spoil := range map[string]func(*kmsg.FetchResponse, []Records){
		"copy":       func(_ *kmsg.FetchResponse, r []Records) { r[0].(*memoryRecords).err = io.ErrUnexpectedEOF },
		"sendfile":   func(_ *kmsg.FetchResponse, r []Records) { r[1].(*memoryRecords).err = io.ErrUnexpectedEOF },
		"partitions": func(resp *kmsg.FetchResponse, _ []Records) { resp.Topics = nil },
	} {
		resp, records := fetchOf(10, sendfileSize, 10)
		spoil(resp, records)
		var w Responses
		if w.Add(1, resp, records) == nil && w.Flush(new(sink), func() {}) == nil {
			t.Errorf("%s: no error", name)
		}
		for i, r := range records {
			if n := r.(*memoryRecords).released; n != 1 {
				t.Errorf("%s: range %d was released %d times", name, i, n)
			}
		}
	}
}

func TestAReplyThatCannotBeEncodedAddsNothing(t *testing.T) {
	good := &kmsg.HeartbeatResponse{Version: 4}
	var w Responses
	var c sink
	if w.Add(1, good, nil) != nil || w.Add(2, &kmsg.JoinGroupResponse{MemberID: strings.Repeat("x", MaxStringLen+1)}, nil) == nil {
		t.Fatal("the wrong reply was refused")
	}
	if err := w.Flush(&c, func() {}); err != nil || !bytes.Equal(c.written, responseFrame(1, good)) {
		t.Errorf("got %x, %v", c.written, err)
	}
}

func BenchmarkFetchResponse(b *testing.B) {
	resp, records := fetchOf(1000, 1000, 1000, 1000, 1000, 1000)
	var w Responses
	var c sink
	b.ReportAllocs()
	for b.Loop() {
		c.written = c.written[:0]
		if w.Add(1, resp, records) != nil || w.Flush(&c, func() {}) != nil {
			b.Fatal("cannot encode")
		}
	}
}
