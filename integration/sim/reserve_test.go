//go:build synctests

package sim

import (
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/storage/vfs"
)

// useUpDisk leaves no byte free. Raft's stores are not on that disk, so each of their writes is made to need space, and
// to take all there is.
func useUpDisk(p *process) {
	p.disk.SetCapacity(p.disk.Used())
	p.onDisk(func(op vfs.Op) error {
		if op.Path != raftPath {
			return nil
		}
		if _, free, _ := p.disk.Space(dataDir); free == 0 {
			return syscall.ENOSPC
		}
		p.disk.SetCapacity(p.disk.Used())
		return nil
	})
}

func TestBrokerWithNoByteFreeStartsAndDeletes(t *testing.T) {
	simulateNodes(t, 1, nil, func(c *cluster) {
		n := c.nodes[0]
		p := c.createPartition("t", nil, n)
		producer := c.newProducer()
		producer.write(p, keys(3)...)
		n.do("use up the disk of", useUpDisk)
		n.stop()
		n.startWith(useUpDisk)
		n.awaitServing()

		c.history.Trimming(p, 3)
		req := setConfigRequest(kmsg.ConfigResourceTypeTopic, p.Topic, settings{"retention.ms": "1"})
		administer(c, 1, req, func(resp *kmsg.IncrementalAlterConfigsResponse) error {
			return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
		})
		c.eventually("retention deletes the records", func() error { return unless(len(n.mustStored(p)) == 0, "they are there") })
	})
}
