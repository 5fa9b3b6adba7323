package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/integration/process"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
)

// The rows in this file run a MinIO of their own, which shares the cores with the broker and the client.

const (
	overUntiered  = "over without tiering"
	storeCPU      = "store's CPU µs each"
	uploadedShare = "share of the bytes uploaded"
	overGets      = "rate over plain GETs'"
	overSlowGets  = "the same, 30 ms added"
	overAlone     = "p99 beside it, over alone"
	objectsGrowth = "over with a tenth of the objects"
)

const storeDelay = 30 * time.Millisecond

func tieringRows() []row {
	return []row{{
		name: "tier-medium", title: "The row medium with uploads running", klammOnly: true, measure: mediumTiered,
		lines: []line{shown(rate), {figure: overUntiered, limit: 0.8, atLeast: true}, shown(cpu), shown(storeCPU), shown(uploadedShare)},
	}, {
		name: "tier-read", title: "One consumer of a backlog that only the bucket has", klammOnly: true, measure: readTiered,
		lines: []line{
			shown(readRate), {figure: overGets, limit: 0.8, atLeast: true}, {figure: overSlowGets, limit: 0.8, atLeast: true},
			under(overAlone, 1.5), shown(readCPU),
		},
	}, {
		name: "tier-replace", title: "Replace a broker whose partition is 5% local", klammOnly: true, measure: replaceTiered,
		lines: []line{shown(elapsed), under(overUntiered, 0.1)},
	}, {
		name: "tier-memory", title: "100 consumers of the bucket", klammOnly: true, measure: memoryOfColdReaders,
		lines: []line{under(memory, 150)},
	}, {
		name: "tier-objects", title: "Memory after writing and reading many small objects", klammOnly: true, measure: memoryOfObjects,
		lines: []line{shown(memory), under(objectsGrowth, 1.25)},
	}}
}

// remoteMetric returns the first broker's value of the series klamm_remote_name.
func (t *trial) remoteMetric(ctx context.Context, name string) (value float64, err error) {
	page, err := scrape(ctx, t.Nodes[0].HTTPAddr)
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(page, []byte("\nklamm_remote_"+name+" "))
	if _, err := fmt.Fscan(bytes.NewReader(rest), &value); err != nil {
		return 0, fmt.Errorf("read the metric %s: %w", name, err)
	}
	return value, nil
}

// awaitMetric waits until that series is at most limit.
func (t *trial) awaitMetric(ctx context.Context, name string, limit float64) error {
	return retryUntilOK(ctx, func() error {
		value, err := t.remoteMetric(ctx, name)
		if err == nil && value > limit {
			err = fmt.Errorf("%s is still %v", name, value)
		}
		return err
	})
}

// awaitLocalBytes waits until the first broker has uploaded everything, and holds at most limit bytes of the topic.
func (t *trial) awaitLocalBytes(ctx context.Context, top topic, limit int64) error {
	if err := t.awaitMetric(ctx, "upload_pending_bytes", 0); err != nil {
		return err
	}
	return retryUntilOK(ctx, func() error {
		var size int64
		err := t.eachSegment(top, func(path string) error {
			info, err := os.Stat(path)
			if err == nil {
				size += info.Size()
			}
			return err
		})
		if err != nil && !errors.Is(err, os.ErrNotExist) || size > limit {
			return errors.Join(err, fmt.Errorf("%d bytes are still local", size))
		}
		return nil
	})
}

func tieredTopic(localSetting string, value int) map[string]string {
	return map[string]string{"remote.storage.enable": "true", "remote.upload.interval.ms": "200", localSetting: fmt.Sprint(value)}
}

// fillPartitions is fill with settings, and for a size that is not scaled.
func (t *trial) fillPartitions(ctx context.Context, partitions, size int, configs map[string]string) (topic, []int64, error) {
	top, err := t.createTopic(ctx, partitions, configs)
	if err != nil {
		return top, nil, err
	}
	s := shape{records: 64, size: 1000, connections: partitions}
	acked, err := s.generate(ctx, top, size/partitions/(s.records*s.size)+1, new(meter))
	return top, acked, err
}

// fillBucket starts a broker with a backlog that only the bucket has, and that is many times the size of the cache.
func (t *trial) fillBucket(ctx context.Context, partitions int, settings map[string]string) (topic, []int64, error) {
	size := max(t.scaled(t.tieredMiB), 64) << 20
	if err := t.startAfresh(ctx, 1, true, settings, map[string]string{"remote.cache.bytes": fmt.Sprint(size / 4)}); err != nil {
		return topic{}, nil, err
	}
	top, acked, err := t.fillPartitions(ctx, partitions, size, tieredTopic("local.retention.ms", 1))
	if err == nil {
		err = t.awaitLocalBytes(ctx, top, 0)
	}
	return top, acked, err
}

// mediumTiered has the retention of the row medium, which overtakes the uploads if the store cannot keep up. So it also shows how much
// was uploaded.
func mediumTiered(ctx context.Context, t *trial) (figures, error) {
	if err := t.startAfresh(ctx, 1, false); err != nil {
		return nil, err
	}
	without, err := mediumShape().produce(ctx, t)
	if err != nil {
		return nil, err
	}

	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	if err := t.startAfresh(ctx, 1, false, store.Settings()); err != nil {
		return nil, err
	}
	configs := boundedRetention()
	configs["remote.storage.enable"] = "true"
	top, err := t.createTopic(ctx, partitionCount, configs)
	if err != nil {
		return nil, err
	}
	s, storeNode := mediumShape(), []*process.Node{{Child: store.Child}}
	usedBefore := cpuTime(storeNode)
	f, acked, err := s.produceTimed(ctx, t, top)
	if err != nil {
		return nil, err
	}
	used := cpuTime(storeNode) - usedBefore
	uploaded, err := t.remoteMetric(ctx, `transferred_bytes_total{operation="put"}`)
	var records float64
	for _, count := range acked {
		records += float64(count)
	}
	f[overUntiered], f[storeCPU], f[uploadedShare] = f[rate]/without[rate], micros(used)/records, uploaded/records/float64(s.size)
	return f, errors.Join(err, top.verify(ctx, acked))
}

func readTiered(ctx context.Context, t *trial) (figures, error) {
	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	f := figures{}
	top, end, err := t.compareWithGets(ctx, store, map[string]string{"remote.s3.prefix": "near"}, f, overGets)
	if err != nil {
		return nil, err
	}

	alone, err := latency(ctx, t)
	if err != nil {
		return nil, err
	}
	var m meter
	err = inParallel(2, func(task int) error {
		if task == 0 {
			return top.reread(ctx, 0, end, &m, func() error { return nil }, batch.Batch.CheckCRC)
		}
		defer m.stop.Store(true)
		beside, err := latency(ctx, t)
		f[overAlone] = beside[p99] / alone[p99]
		return err
	})
	if err != nil {
		return nil, err
	}

	// The request keeps its Host, which its signature covers.
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		retry.Sleep(r.In.Context(), nil, storeDelay)
		r.Out.URL.Scheme, r.Out.URL.Host = "http", store.Addr
	}}
	far := httptest.NewServer(proxy)
	defer far.Close()
	defer t.close() // The broker's connections would keep the proxy from closing.
	slow, throughProxy := figures{}, map[string]string{"remote.s3.prefix": "far", "remote.s3.endpoint": far.URL}
	_, _, err = t.compareWithGets(ctx, store, throughProxy, slow, overSlowGets)
	f[overSlowGets] = slow[overSlowGets]
	return f, err
}

// compareWithGets reads a new backlog once through a broker, and once by one GET for each whole object. It puts the rate and the ratio
// into f, and returns the topic with its end.
func (t *trial) compareWithGets(
	ctx context.Context, store *minio.Server, changes map[string]string, f figures, ratio string,
) (top topic, end int64, err error) {
	settings := store.Settings()
	maps.Copy(settings, changes)
	top, acked, err := t.fillBucket(ctx, 1, settings)
	if err != nil {
		return top, 0, err
	}
	client, err := store.Open(changes)
	if err != nil {
		return top, 0, err
	}
	defer client.Close()
	keys, err := listObjects(ctx, client, changes["remote.s3.prefix"]+"/")
	if err != nil {
		return top, 0, err
	}
	start := time.Now()
	for _, key := range keys {
		if err := discardObject(ctx, client, key); err != nil {
			return top, 0, err
		}
	}
	plain := time.Since(start)

	took, used, err := t.measureWindow(ctx, func() error { return top.verify(ctx, acked) })
	f[readRate], f[ratio] = float64(acked[0])/took.Seconds(), plain.Seconds()/took.Seconds()
	f[readCPU] = micros(used) / float64(acked[0])
	return top, acked[0], err
}

// listObjects returns the keys of all objects with records below dir.
func listObjects(ctx context.Context, store objectstore.Store, dir string) (keys []string, err error) {
	var names []string
	if err := store.List(ctx, dir, func(name string) { names = append(names, name) }); err != nil {
		return nil, err
	}
	for _, name := range names {
		if strings.HasSuffix(name, ".log") {
			keys = append(keys, dir+name)
		}
		if strings.HasSuffix(name, "/") {
			deeper, err := listObjects(ctx, store, dir+name)
			if err != nil {
				return nil, err
			}
			keys = append(keys, deeper...)
		}
	}
	return keys, nil
}

func discardObject(ctx context.Context, store objectstore.Store, key string) error {
	body, err := store.Get(ctx, key, 0, objectstore.Whole)
	if err != nil {
		return err
	}
	defer body.Close()
	// io.Discard would read in pieces of 8 KiB.
	_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, body, make([]byte, 256<<10))
	return err
}

// replaceTiered needs three times -tiered-mib on the disk.
func replaceTiered(ctx context.Context, t *trial) (figures, error) {
	size := t.scaled(t.tieredMiB) << 20
	without, err := t.timeReplacement(ctx, size, nil, map[string]string{})
	if err != nil {
		return nil, err
	}
	t.close()
	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	with, err := t.timeReplacement(ctx, size, store.Settings(), tieredTopic("local.retention.bytes", size/20))
	return figures{elapsed: millis(with), overUntiered: with.Seconds() / without.Seconds()}, err
}

// timeReplacement is the time from the start of a follower with an empty directory until it is in sync again.
func (t *trial) timeReplacement(ctx context.Context, size int, settings, configs map[string]string) (time.Duration, error) {
	if err := t.startAfresh(ctx, 3, true, settings); err != nil {
		return 0, err
	}
	configs["segment.bytes"] = fmt.Sprint(max(size/100, 1<<20))
	top, acked, err := t.fillPartitions(ctx, 1, size, configs)
	if err == nil && settings != nil {
		err = t.awaitLocalBytes(ctx, top, int64(size/10))
	}
	if err != nil {
		return 0, err
	}

	// A controller's death would add an election to one run and not to the other.
	cluster, err := t.admin.BrokerMetadata(ctx)
	if err != nil {
		return 0, err
	}
	follower := t.Nodes[2]
	if cluster.Controller == follower.ID {
		follower = t.Nodes[1]
	}
	follower.Kill()
	if err := os.RemoveAll(follower.DataDir); err != nil {
		return 0, err
	}
	err = retryUntilOK(ctx, func() error {
		topics, err := t.admin.ListTopics(ctx, top.name)
		if err == nil && len(topics[top.name].Partitions[0].ISR) != 2 {
			err = errors.New("the follower is still in sync")
		}
		return err
	})
	if err != nil {
		return 0, err
	}

	start := time.Now()
	if err := follower.Launch(); err != nil {
		return 0, err
	}
	if err := t.awaitISR(ctx, top.name); err != nil {
		return 0, err
	}
	took := time.Since(start)
	end, err := top.offset(ctx, 0, latest)
	if err == nil && end != acked[0] {
		err = fmt.Errorf("the log ends at %d, but %d records were acknowledged", end, acked[0])
	}
	return took, err
}

// memoryOfColdReaders gives each reader a partition of its own, so that they share no download.
func memoryOfColdReaders(ctx context.Context, t *trial) (figures, error) {
	const readers = 100
	store, err := minio.Start(ctx, t.disk)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	top, acked, err := t.fillBucket(ctx, readers, store.Settings())
	if err != nil {
		return nil, err
	}
	return t.timed(ctx, func(m *meter) error {
		return inParallel(readers, func(p int) error {
			return top.reread(ctx, p, acked[p], m, func() error { return nil }, batch.Batch.CheckCRC)
		})
	})
}

// memoryOfObjects also checks that the partitions cause no PUT once they are idle.
func memoryOfObjects(ctx context.Context, t *trial) (figures, error) {
	const partitions = 100
	store, err := minio.Start(ctx, t.tmpfs)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	settings := map[string]string{"remote.snapshot.interval.ms": "500"}
	if err := t.startAfresh(ctx, 1, false, store.Settings(), settings); err != nil {
		return nil, err
	}
	// Objects are not merged if their times lie further apart than segment.ms.
	configs := tieredTopic("local.retention.ms", 1)
	configs["remote.upload.interval.ms"], configs["segment.ms"] = "1", "1"
	top, err := t.createTopic(ctx, partitions, configs)
	if err != nil {
		return nil, err
	}

	ends := make([]int64, partitions)
	peakAt := func(objects int) (float64, error) {
		for ends[0] < int64(objects/partitions) {
			if _, err := (shape{records: 1, size: 100, connections: partitions}).generate(ctx, top, 1, new(meter)); err != nil {
				return 0, err
			}
			for p := range ends {
				ends[p]++
			}
			if err := t.awaitMetric(ctx, "upload_pending_bytes", 0); err != nil {
				return 0, err
			}
		}
		if err := errors.Join(t.awaitLocalBytes(ctx, top, 0), top.verify(ctx, ends)); err != nil {
			return 0, err
		}
		return peakMiB(t.Nodes)
	}
	objects := max(t.scaled(t.tieredObjects), 10*partitions)
	few, err := peakAt(objects / 10)
	if err != nil {
		return nil, err
	}
	many, err := peakAt(objects)
	if err != nil {
		return nil, err
	}
	return figures{memory: many, objectsGrowth: many / few}, t.checkNoPuts(ctx)
}

func (t *trial) checkNoPuts(ctx context.Context) (err error) {
	var puts [2]float64
	for i := 0; i < len(puts) && err == nil; i++ {
		retry.Sleep(ctx, nil, 2*time.Second)
		puts[i], err = t.remoteMetric(ctx, `requests_total{operation="put"}`)
	}
	if err == nil && puts[1] > puts[0] {
		err = fmt.Errorf("an idle broker has sent %v PUTs", puts[1]-puts[0])
	}
	return err
}
