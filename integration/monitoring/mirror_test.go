//go:build monitoring

package monitoring

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/protocol/private"
)

// standby returns the HTTP address of a broker that mirrors a topic, once it reports the lag.
func standby(t *testing.T) (url string) {
	source, copying := brokertest.Start(t), brokertest.Start(t)
	connect := func(c *brokertest.Cluster) *kgo.Client {
		client, err := kgo.NewClient(append(private.ClientOptions(), kgo.SeedBrokers(c.Addr()), kgo.AllowAutoTopicCreation())...)
		must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	must(t, connect(source).ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
	create := private.AlterMirrorArgs{Action: private.MirrorCreate, Mirror: "primary", Source: source.Addr(), TopicPattern: ".*"}
	_, err := (&private.AlterMirror{Args: create}).Send(t.Context(), connect(copying))
	must(t, err)

	url = "http://" + copying.Node(1).HTTPAddr()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		resp, err := http.Get(url + "/metrics")
		must(t, err)
		text, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		must(t, err)
		if strings.Contains(string(text), "klamm_mirror_lag_seconds{") {
			return url
		}
	}
	t.Fatal("the mirror reports no lag")
	return ""
}
