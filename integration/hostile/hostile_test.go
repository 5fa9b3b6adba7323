//go:build hostile

package hostile

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
)

func TestBrokerStaysUp(t *testing.T) {
	loads := []struct {
		name string
		run  func(*target)
	}{
		{"longest lists", longestLists}, {"empty elements", emptyElements}, {"thousandfold batches", thousandfoldBatches},
		{"stalled connections", stalledConnections}, {"stalled handshakes", stalledHandshakes}, {"never reading", neverReading},
	}
	for _, load := range loads {
		t.Run(load.name, func(t *testing.T) {
			b := start(t)
			load.run(b)
			b.expectServed()
			b.expectWithinCap()
			b.expectPrompt()
		})
	}
	t.Run("all but the first at once", func(t *testing.T) {
		b := start(t)
		b.crowded = true
		together(len(loads)-1, func(i int) { loads[i+1].run(b) })
		b.expectServed()
		b.expectWithinCap()
		b.expectPrompt()
	})
}

// padded ends a request, from the count of its last list on, with that many copies of an element.
func padded(req kmsg.Request, tail int, element []byte, size int) []byte {
	head := frame(req)
	n := (size - len(head) - 8) / len(element)
	f := slices.Concat(binary.AppendUvarint(head[:len(head)-tail], uint64(n+1)), slices.Repeat(element, n), head[len(head)-tail+1:])
	binary.BigEndian.PutUint32(f, uint32(len(f)-4))
	return f
}

func emptyElements(b *target) {
	for _, size := range []int{100 << 20, protocol.MaxListRequestSize} {
		for _, f := range [][]byte{
			padded(&kmsg.ProduceRequest{Version: 9, Acks: 1}, 2, []byte{1, 1, 0}, size),
			padded(&kmsg.MetadataRequest{Version: 9}, 5, []byte{1, 1, 7, 0}, size),
			padded(&kmsg.DescribeGroupsRequest{Version: 5}, 3, []byte{1}, size),
		} {
			together(4, func(int) {
				if size, _ := b.exchange(f); size != 0 {
					b.Errorf("a request of %d bytes of empty elements was answered", len(f))
				}
			})
		}
	}
}

// longestLists stays just inside the limit on items, and so has to be answered.
func longestLists(b *target) {
	lists := func(n int) (frames [][]byte) {
		names, resources := make([]string, n), make([]kmsg.DescribeConfigsRequestResource, n)
		topics := make([]kmsg.MetadataRequestTopic, n)
		for i := range names {
			names[i] = fmt.Sprintf("%x", i)
			topics[i].Topic = &names[i]
			resources[i] = kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: names[i]}
		}
		return [][]byte{
			frame(&kmsg.MetadataRequest{Version: 9, Topics: topics}),
			frame(&kmsg.DescribeGroupsRequest{Version: 6, Groups: names}),
			frame(&kmsg.DescribeConfigsRequest{Version: 4, Resources: resources, IncludeSynonyms: true, IncludeDocumentation: true}),
			frame(&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 60_000, Topics: make([]kmsg.CreateTopicsRequestTopic, n)}),
			frame(&kmsg.FetchRequest{
				Version: 12, SessionEpoch: -1,
				Topics: []kmsg.FetchRequestTopic{
					{Partitions: slices.Repeat([]kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}, n/2)},
				},
			}),
			frame(&kmsg.ProduceRequest{
				Version: 9, Acks: 1,
				Topics: []kmsg.ProduceRequestTopic{{Topic: targetTopic, Partitions: make([]kmsg.ProduceRequestTopicPartition, n/2)}},
			}),
		}
	}
	for _, c := range []struct{ items, connections int }{{protocol.MaxRequestItems, 3}, {2000, 50}} {
		for _, f := range lists(c.items) {
			var answered atomic.Bool
			together(c.connections, func(int) {
				if size, _ := b.exchange(f); size > 0 {
					answered.Store(true)
				}
			})
			if !answered.Load() {
				b.Errorf("no %s of %d items was answered", kmsg.NameForKey(protocol.ParsePrefix(f).Key), c.items)
			}
		}
	}
}

// bomb is a Produce of one batch that holds size zeros.
func bomb(codec kgo.CompressionCodec, size int) []byte {
	plain := batch.Build(batch.NoProducer(), []batch.Record{{Timestamp: time.Now().UnixMilli(), Value: make([]byte, size)}})
	var b kmsg.RecordBatch
	if err := b.ReadFrom(plain); err != nil {
		panic(err)
	}
	var kind kgo.CompressionCodecType
	b.Records, kind = must(kgo.DefaultCompressor(codec)).Compress(new(bytes.Buffer), b.Records)
	b.Attributes, b.Length = int16(kind), int32(batch.HeaderSize-batch.LogOverhead+len(b.Records))
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	return frame(&kmsg.ProduceRequest{Version: 8, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: targetTopic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.AppendTo(nil)}}},
	}})
}

func thousandfoldBatches(b *target) {
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression().WithLevel(9), kgo.ZstdCompression()} {
		for _, c := range []struct {
			size, connections int
			want              error
		}{{256 << 20, 4, kerr.MessageTooLarge}, {batch.MaxDecompressedSize - 100, 4, nil}, {3 << 20, 200, nil}} {
			f, answered := bomb(codec, c.size), atomic.Bool{}
			if c.size/len(f) < 900 {
				b.Errorf("%d bytes only expand to %d", len(f), c.size)
			}
			together(c.connections, func(int) {
				resp := kmsg.ProduceResponse{Version: 8}
				if size, head := b.exchange(f); size > 0 {
					err := resp.ReadFrom(head[4:])
					if err != nil || !errors.Is(kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode), c.want) {
						b.Errorf("a batch of %d bytes: %+v, %v", c.size, resp, err)
					}
					answered.Store(true)
				}
			})
			if !answered.Load() && !b.crowded {
				b.Errorf("no batch of %d bytes was answered", c.size)
			}
		}
	}
}

// stall opens connections that each send what they are given, if the broker takes it, and then nothing.
func (b *target) stall(addr string, connections int, sent func(i int) []byte) {
	const dialers = 50
	together(dialers, func(i int) {
		for ; i < connections; i += dialers {
			conn := b.dial(addr)
			_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
			_, _ = conn.Write(sent(i))
		}
	})
}

func stalledConnections(b *target) {
	produce := func(size int) []byte { return padded(&kmsg.ProduceRequest{Version: 9}, 2, []byte{0}, size) }
	large, largest := produce(1<<20), produce(100<<20)
	b.stall(b.node.Addr, 3, func(int) []byte { return largest[:len(largest)-1] })
	sent := [][]byte{nil, large[:2], large[:1000], large[:100<<10], large[:200<<10], largest[:200<<10]}
	b.stall(b.node.Addr, 5000, func(i int) []byte { return sent[i%len(sent)] })
}

// stalledHandshakes sends all but the end of the largest message that a TLS library takes.
func stalledHandshakes(b *target) {
	const recordSize, certificate = 16 << 10, 11
	record := append([]byte{22, 3, 1, recordSize >> 8, 0}, make([]byte, recordSize)...)
	sent := slices.Repeat(record, 15)
	copy(sent[5:], []byte{certificate, 4, 0, 0})
	b.stall(b.tlsAddr, 3000, func(int) []byte { return sent })
}

// neverReading asks again and again for small replies, and for the largest.
func neverReading(b *target) {
	for range 60 {
		value := make([]byte, 900<<10)
		if err := b.client.ProduceSync(b.Context(), &kgo.Record{Topic: targetTopic, Value: value}).FirstErr(); err != nil {
			b.Error(err)
		}
	}
	fetch := &kmsg.FetchRequest{Version: 11, ReplicaID: -1, MaxBytes: 1 << 30, SessionEpoch: -1, Topics: []kmsg.FetchRequestTopic{
		{Topic: targetTopic, Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 30}}},
	}}
	if size, _ := b.exchange(frame(fetch)); size < 50<<20 {
		b.Errorf("the fetch returns only %d bytes", size)
	}
	configs := &kmsg.DescribeConfigsRequest{Version: 4, IncludeDocumentation: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"},
	}}
	var sent [][]byte
	for _, req := range []kmsg.Request{fetch, configs, &kmsg.ApiVersionsRequest{}} {
		sent = append(sent, slices.Repeat(frame(req), 20_000))
	}
	b.stall(b.node.Addr, 300, func(i int) []byte { return sent[i%len(sent)] })
	time.Sleep(3 * time.Second) // for the replies to pile up
}

func keystore(t *testing.T) string {
	public, key, _ := ed25519.GenerateKey(nil)
	self, path := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}, filepath.Join(t.TempDir(), "broker.pem")
	if err := os.WriteFile(path, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, self, self, public, key))}),
	), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
