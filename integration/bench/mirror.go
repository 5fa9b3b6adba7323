package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/private"
)

// These are the labels of the figures that only these rows have.
const (
	makerRate     = "a second with MirrorMaker"
	makerCPU      = "CPU µs each with MirrorMaker"
	rateOverMaker = "rate over MirrorMaker's"
	cpuOverMaker  = "CPU over MirrorMaker's"
	sourceP99     = "p99 ms to a consumer on Kafka"
)

func mirrorRows() []row {
	return []row{{
		name: "mirror", title: "Mirror a million 1 KiB records from Kafka, beside MirrorMaker 2", klammOnly: true, kafkaTools: true,
		mirrorMaker: true, measure: mirrorBacklog,
		lines: []line{
			shown(rate), shown(makerRate), {figure: rateOverMaker, limit: 3, atLeast: true},
			shown(cpu), shown(makerCPU), under(cpuOverMaker, 0.25),
		},
	}, {
		name: "mirror-lag", title: "From a producer on Kafka to a consumer of its mirror, at 2,000 records/s", klammOnly: true,
		kafkaTools: true, measure: mirrorLag, lines: []line{shown(p50), under(p99, 50), shown(sourceP99)},
	}, {
		name: "mirror-idle", title: "5,000 idle mirrored partitions in 500 topics, with a group's offsets", klammOnly: true,
		measure: mirrorIdle, lines: []line{under(idleCPU, 1)},
	}}
}

// startSource starts a lone broker of the named system beside the trial's own. The caller closes it.
func (t *trial) startSource(ctx context.Context, name string) (*trial, error) {
	source := &trial{system: &system{name: name, options: t.options}, rowName: t.rowName, window: t.window, onDisk: true}
	err := source.startOwnBroker(ctx)
	if err != nil {
		source.close()
	}
	return source, err
}

func (t *trial) createMirror(ctx context.Context, source *trial) error {
	client, err := t.client(private.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()
	args := private.AlterMirrorArgs{
		Action: private.MirrorCreate, Mirror: "bench", Source: source.Bootstrap(), TopicPattern: ".*", GroupPattern: ".*",
	}
	_, err = (&private.AlterMirror{Args: args}).Send(ctx, client)
	return err
}

// awaitCopied returns how many records the trial's broker has of a topic, once that is at least count.
func (t *trial) awaitCopied(ctx context.Context, original topic, count int) (have int, err error) {
	copied := topic{name: original.name}
	for range original.leaders {
		copied.leaders = append(copied.leaders, t.Nodes[0].Addr)
	}
	for have < count {
		if !retry.Sleep(ctx, nil, 20*time.Millisecond) {
			return have, fmt.Errorf("%d records of %d were copied: %w", have, count, errors.Join(err, ctx.Err()))
		}
		have = 0
		for p := range copied.leaders {
			var end int64
			end, err = copied.offset(ctx, p, latest)
			if err != nil {
				break // The topic may not be there yet.
			}
			have += int(end)
		}
	}
	return have, nil
}

// mirrorBacklog copies the same backlog into an empty Klamm twice. CPU is that of Klamm and, the second time, of MirrorMaker too.
// MirrorMaker goes second, so it finds Kafka warmer, and its start and its first third are not counted.
func mirrorBacklog(ctx context.Context, t *trial) (figures, error) {
	source, err := t.startSource(ctx, apache)
	if err != nil {
		return nil, err
	}
	defer source.close()
	top, total, err := source.fillWithOrders(ctx)
	if err == nil {
		err = t.startOwnBroker(ctx)
	}
	if err != nil {
		return nil, err
	}

	took, used, err := t.measureWindow(ctx, func() error {
		if err := t.createMirror(ctx, source); err != nil {
			return err
		}
		_, err := t.awaitCopied(ctx, top, total)
		return err
	})
	if err != nil {
		return nil, err
	}
	f := figures{rate: float64(total) / took.Seconds(), cpu: micros(used) / float64(total)}

	if err := t.startOwnBroker(ctx); err != nil {
		return nil, err
	}
	f[makerRate], f[makerCPU], err = t.runMirrorMaker(ctx, source, top, total)
	f[rateOverMaker], f[cpuOverMaker] = f[rate]/f[makerRate], f[cpu]/f[makerCPU]
	return f, err
}

func (t *trial) runMirrorMaker(ctx context.Context, source *trial, top topic, total int) (perSecond, microsEach float64, err error) {
	maker, err := t.startMirrorMaker(ctx, source, top)
	if err != nil {
		return 0, 0, err
	}
	defer maker.Kill()
	nodes := []*process.Node{t.Nodes[0], {Child: maker}}

	warmedAt, err := t.awaitCopied(ctx, top, total/3)
	if err == nil && warmedAt >= total {
		err = errors.New("MirrorMaker had finished before it was measured")
	}
	if err != nil {
		return 0, 0, err
	}
	start, cpuBefore := time.Now(), cpuTime(nodes)
	_, err = t.awaitCopied(ctx, top, total)
	count := float64(total - warmedAt)
	return count / time.Since(start).Seconds(), micros(cpuTime(nodes)-cpuBefore) / count, err
}

// startMirrorMaker gives it a task for each of two cores, and large batches, as its users are advised to.
func (t *trial) startMirrorMaker(ctx context.Context, source *trial, top topic) (*process.Child, error) {
	d, err := kafka.InstallMirrorMaker(ctx)
	if err != nil {
		return nil, err
	}
	settings := map[string]string{
		"clusters": "old,new", "old.bootstrap.servers": source.Bootstrap(), "new.bootstrap.servers": t.Bootstrap(),
		"old->new.enabled": "true", "old->new.topics": top.name, "emit.heartbeats.enabled": "false", "sync.topic.acls.enabled": "false",
		"replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy", "tasks.max": "2",
		"new.producer.batch.size": "524288", "new.producer.linger.ms": "10", "replication.factor": "1",
	}
	for _, own := range []string{
		"checkpoints.topic", "heartbeats.topic", "offset-syncs.topic", "config.storage", "offset.storage", "status.storage",
	} {
		settings[own+".replication.factor"] = "1"
	}
	file := filepath.Join(t.Dir, "mm2.properties")
	if err := kafka.WriteProperties(file, settings); err != nil {
		return nil, err
	}

	command := d.Command(kafka.ServerFlags(), "org.apache.kafka.connect.mirror.MirrorMaker", file)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	return process.Spawn(cmd)
}

// mirrorLag is the row latency, with the producer on the source. That row itself warms Kafka, and shows Kafka's own share.
func mirrorLag(ctx context.Context, t *trial) (figures, error) {
	source, err := t.startSource(ctx, apache)
	if err != nil {
		return nil, err
	}
	defer source.close()
	var direct figures
	for range 3 {
		direct, err = latency(ctx, source)
		if err != nil {
			return nil, err
		}
	}
	top, err := source.createTopic(ctx, 1, nil)
	if err != nil {
		return nil, err
	}
	producer, err := top.dial(ctx, 0)
	if err != nil {
		return nil, err
	}
	defer producer.close()
	_, err = producer.Write(numberedRequest(top.name, 0, 1))
	err = errors.Join(err, producer.nextAck(top.name), t.startOwnBroker(ctx))
	if err != nil {
		return nil, err
	}
	if err := t.createMirror(ctx, source); err != nil {
		return nil, err
	}
	if _, err := t.awaitCopied(ctx, top, 1); err != nil {
		return nil, err
	}

	consumer, err := dial(ctx, t.Nodes[0].Addr)
	if err != nil {
		return nil, err
	}
	defer consumer.close()
	samples, err := sendAtFixedRate(ctx, top.name, producer, consumer, int(1+2*t.window/latencyInterval))
	if err != nil {
		return nil, err
	}
	f := percentiles(samples[len(samples)/2:])
	f[sourceP99] = direct[p99]
	return f, nil
}

// mirrorIdle measures the whole broker over two of the mirror's syncs. Its source is a Klamm, which creates the partitions sooner.
func mirrorIdle(ctx context.Context, t *trial) (figures, error) {
	const partitionsPerTopic, syncInterval = 10, 10 * time.Second
	source, err := t.startSource(ctx, klamm)
	if err != nil {
		return nil, err
	}
	defer source.close()
	var names []string
	var offsets kadm.Offsets
	for range 500 {
		names = append(names, source.newName())
		for p := range int32(partitionsPerTopic) {
			offsets.AddOffset(names[len(names)-1], p, 0, -1)
		}
	}
	created, err := source.admin.CreateTopics(ctx, partitionsPerTopic, 1, nil, names...)
	err = errors.Join(err, created.Error())
	if err != nil {
		return nil, err
	}
	if err := errors.Join(source.admin.CommitAllOffsets(ctx, "idle", offsets), t.startOwnBroker(ctx)); err != nil {
		return nil, err
	}
	if err := t.createMirror(ctx, source); err != nil {
		return nil, err
	}
	if err := retryUntilOK(ctx, func() error { return t.checkIdleMirror(ctx, len(names)) }); err != nil {
		return nil, err
	}

	// The first sync after the start stores, once, that each partition has caught up.
	time.Sleep(syncInterval * 3 / 2)
	took, used, err := t.measureWindow(ctx, func() error {
		time.Sleep(2 * syncInterval)
		return nil
	})
	return figures{idleCPU: 100 * float64(used) / float64(took)}, errors.Join(err, t.checkIdleMirror(ctx, len(names)))
}

// checkIdleMirror fails unless the mirror is following all the topics, and has copied the group's offsets.
func (t *trial) checkIdleMirror(ctx context.Context, topics int) error {
	time.Sleep(time.Second)
	client, err := t.client(private.ClientOptions()...)
	if err != nil {
		return err
	}
	defer client.Close()
	described, err := new(private.DescribeMirrors).Send(ctx, client)
	if err != nil {
		return err
	}
	offsets, err := t.admin.FetchOffsets(ctx, "idle")
	if m := described.Mirrors[0]; err == nil && (len(m.Topics) != topics || m.Records == nil || len(offsets) != topics) {
		err = fmt.Errorf("the mirror has %d topics and offsets on %d, and is not following all %d", len(m.Topics), len(offsets), topics)
	}
	return err
}
