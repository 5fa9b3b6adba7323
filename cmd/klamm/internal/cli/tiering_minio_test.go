//go:build tiering

package cli

import (
	"testing"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/integration/minio"
)

func TestRealStore(t *testing.T) {
	server, err := minio.Start(t.Context(), t.TempDir())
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
