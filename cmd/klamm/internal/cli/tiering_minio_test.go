//go:build tiering

package cli

import (
	"context"
	"testing"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/minio"
)

func TestRealStore(t *testing.T) { checkRealStore(t, minio.Start) }

func TestRealStoreOverHTTPS(t *testing.T) { checkRealStore(t, minio.StartTLS) }

func checkRealStore(t *testing.T, start func(context.Context, string) (*minio.Server, error)) {
	server, err := start(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(server.Close)
	bucket := func(prefix string) testBucket {
		b := testBucket{settings: server.Settings(), env: broker.Env{Dial: minio.DialLoopback}}
		b.settings["remote.s3.prefix"] = prefix
		return b
	}
	t.Run("topic", func(t *testing.T) { checkTieredTopic(t, bucket("")) })
	t.Run("cluster", func(t *testing.T) { checkClusterRestore(t, bucket("some/path")) })
}
