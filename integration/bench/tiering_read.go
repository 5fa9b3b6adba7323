package main

import (
	"context"
	"io"
	"maps"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/integration/minio"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/retry"
	"github.com/klamm-mq/klamm/protocol/batch"
)

const storeDelay = 30 * time.Millisecond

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
