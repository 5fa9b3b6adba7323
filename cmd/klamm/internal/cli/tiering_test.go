package cli

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/objectstore/fakestore"
)

// testBucket is a store, and how a broker gets to it.
type testBucket struct {
	settings map[string]string
	env      broker.Env
}

func fakeBucket() testBucket {
	return testBucket{env: broker.Env{ObjectStore: new(fakestore.Store)}, settings: map[string]string{
		"remote.log.storage.system.enable": "true", "remote.s3.endpoint": "http://127.0.0.1:1", "remote.s3.bucket": "klamm",
		"remote.s3.access.key": "test", "remote.s3.secret.key": "test",
	}}
}

// newCluster starts no node.
func (b testBucket) newCluster(t *testing.T, nodes int32) (*brokertest.Cluster, shell) {
	c := brokertest.New(t, append(settings(
		"remote.snapshot.interval.ms=100", "remote.upload.interval.ms=100", "log.retention.check.interval.ms=100",
		"offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "group.initial.rebalance.delay.ms=0",
		"broker.session.timeout.ms=60000", "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:ANONYMOUS"), brokertest.Nodes(int(nodes)), brokertest.Registry())...)
	for id := range nodes {
		cfg := c.Node(id + 1).Config()
		maps.Copy(cfg.Settings, b.settings)
		cfg.Env.ObjectStore = b.env.ObjectStore
		if b.env.Dial != nil {
			cfg.Env.Dial = b.env.Dial
		}
	}
	sh := newShell(t, c.Addrs()...).with("KLAMM_REGISTRY=" + c.RegistryURL())
	sh.brokerEnv = b.env
	return c, sh
}

func (b testBucket) restoreCommand(dir, clusterID string) string {
	command := "cluster restore " + dir + " --cluster-id=" + clusterID
	for name, value := range b.settings {
		command += " --set " + name + "=" + value
	}
	return command
}

func webPage(t *testing.T, n *brokertest.Node, path string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.HTTPAddr()+path, nil)
	must(t, err)
	req.Close = true
	resp, err := new(http.Transport).RoundTrip(req)
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return string(body)
}

// fillTiered writes to a new topic, and returns what it has written once that has left the leader's disk.
func (sh shell) fillTiered(topic string) (lines string) {
	sh.ok("topic create " + topic + " --set remote.storage.enable=true --set local.retention.ms=1")
	for i := range 20 {
		lines += fmt.Sprintln("order", i)
	}
	sh.fed(lines).ok("produce " + topic)
	eventually(sh.t, "only the bucket has the records", func() bool {
		remote := decoded[topicDescription](sh, "topic describe "+topic).Partitions[0].Remote
		return remote != nil && remote.LocalStart != nil && *remote.LocalStart == 20
	})
	return lines
}

func TestTieredTopicIsShownAndRestored(t *testing.T) { checkTieredTopic(t, fakeBucket()) }

func checkTieredTopic(t *testing.T, bucket testBucket) {
	t.Parallel()
	c, sh := bucket.newCluster(t, 1)
	c.Start()
	lines := sh.fillTiered("orders")
	sh.prints("consume orders -e", lines)
	sh.shows("topic describe orders", "LOCAL-START LOCAL REMOTE-END", "0 20 0 B 20")
	sh.ok("cluster status --check")
	contains(t, webPage(t, c.Node(1), "/topic?name=orders"), "In the bucket")
	contains(t, webPage(t, c.Node(1), "/records?topic=orders"), "order 19")
	contains(t, webPage(t, c.Node(1), "/metrics"),
		`klamm_remote_request_failures_total{operation="put"} 0`, "klamm_remote_upload_lag_seconds 0", "klamm_remote_cache_bytes 262144")

	sh.fails("topic restore orders", "orders")
	sh.ok("topic delete -y orders")
	sh.fails("topic restore orders --as=", "--as is empty")
	sh.ok("topic create orders")
	sh.fails("topic restore orders", `"orders" exists already`, "--as")
	sh.shows("topic restore orders --as old", "Restored topic old", "0 0 20")
	sh.prints("consume old -e", lines)
}

func TestClusterIsRestoredFromItsBucket(t *testing.T) { checkClusterRestore(t, fakeBucket()) }

func checkClusterRestore(t *testing.T, bucket testBucket) {
	t.Parallel()
	old, before := bucket.newCluster(t, 3)
	old.Start()
	schema := filepath.Join(t.TempDir(), "order.avsc")
	must(t, os.WriteFile(schema, []byte(`{"type":"record","name":"Order","fields":[]}`), 0o600))
	before.ok("schema register orders-value " + schema)
	before.fed("secret").ok("user create alice")
	before.ok("acl create --principal alice --allow read --topic orders")
	before.ok("quota set --client-id importer --consume 1MiB")
	before.fed("lost\n").ok("produce due")
	before.ok("topic create timers --set remote.storage.enable=true --set schedule.target.topic=due")
	before.fed("k:unpaid").ok("produce timers -K : -H schedule-id=reminder -H deliver-after=PT1H")
	before.ok("topic create busy --set remote.storage.enable=true")
	lines := before.fillTiered("orders")
	before.prints("consume orders -g billing -n 1", "order 0\n")

	c, sh := bucket.newCluster(t, 3)
	dir, id := c.Node(1).DataDir(), decoded[clusterStatus](before, "cluster status").ID
	restore := bucket.restoreCommand(dir, id)
	writtenMs := time.Now().UnixMilli()
	eventually(t, "the restore promises everything", func() bool {
		before.fed("x\n").ok("produce busy") // The metadata is copied only when it changes.
		report := decoded[broker.RestoreReport](sh, restore+" --dry-run")
		for _, topic := range report.Topics {
			if topic.Holds != "nothing" && topic.WholeMs <= writtenMs {
				return false
			}
		}
		return report.MetadataWholeMs > writtenMs
	})
	sh.fails(bucket.restoreCommand(dir, ""), id)
	sh.fails(restore, "--yes")
	sh.shows(restore+" --yes", "orders 1 records 20", "_schemas 1 schemas", "timers 1 timers 1", "due 1 nothing")
	sh.fails(restore+" --yes", "empty")

	c.Start()
	eventually(t, "the topics have their replicas again", func() bool {
		return sh.run(t.Context(), "cluster status --check").status == 0 &&
			len(decoded[topicDescription](sh, "topic describe orders").Partitions[0].ISR) == 3
	})
	sh.fed("new\n").ok("produce orders")
	sh.prints("consume orders -g billing -e", strings.TrimPrefix(lines, "order 0\n")+"new\n")
	sh.prints("consume due -e", "")
	sh.shows("schedule show timers reminder", "State pending")
	sh.shows("schema show orders-value", `"Order"`)
	sh.shows("user list", "alice")
	sh.shows("acl list", "User:alice")
	sh.shows("quota list", "importer")

	hasLost := func(sh shell) func() bool {
		return func() bool {
			return strings.Contains(sh.run(t.Context(), "cluster status --check").errors, "has claimed the bucket")
		}
	}
	before.fed("late\n").ok("produce orders")
	eventually(t, "the original has lost the bucket", hasLost(before))
	before.ok("cluster claim")
	sh.fed("late\n").ok("produce orders")
	eventually(t, "the restored cluster has lost the bucket", hasLost(sh))
}
