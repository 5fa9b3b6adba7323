package broker_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/protocol/private"
)

// startLogged starts a lone broker that logs at level info. takeLog returns what it has logged since the last call.
func startLogged(t *testing.T) (n *brokertest.Node, takeLog func() string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	t.Cleanup(func() { file.Close() })
	c := brokertest.New(t, brokertest.Set("group.initial.rebalance.delay.ms", "0"), brokertest.Set("offsets.topic.num.partitions", "1"))
	c.Node(1).Config().Logger = zerolog.New(file).Level(zerolog.InfoLevel)
	c.Start()

	taken := 0
	return c.Node(1), func() string {
		all, err := os.ReadFile(file.Name())
		must(t, err)
		defer func() { taken = len(all) }()
		return string(all[taken:])
	}
}

func TestLogLevelsChangeLive(t *testing.T) {
	n, takeLog := startLogged(t)
	client := connect(t, n, kgo.AllowAutoTopicCreation())
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr())
	alter := func(changes ...kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
		resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBrokerLogger, ResourceName: "1", Configs: changes},
		}}).RequestWith(t.Context(), client)
		must(t, err)
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	set := func(name, level string) kmsg.IncrementalAlterConfigsRequestResourceConfig {
		return kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &level}
	}
	logsRebalance := func(group string) bool {
		takeLog()
		must(t, connect(t, n, kgo.ConsumerGroup(group), kgo.ConsumeTopics("t")).PollFetches(t.Context()).Err())
		return strings.Contains(takeLog(), `{"level":"debug","group":"`+group+`"`)
	}

	if err := alter(set("klamm.groups", "DEBUG"), set("nonsense", "DEBUG")); !errors.Is(err, kerr.InvalidConfig) || logsRebalance("a") {
		t.Errorf("a change that names an unknown logger gave %v, or took effect", err)
	}
	must(t, alter(set("klamm.groups", "DEBUG"), set("root", "ERROR")))
	if log := takeLog(); !strings.Contains(log, `"levels":["klamm.groups=DEBUG","root=ERROR"],"message":"changed log levels"`) {
		t.Errorf("the change hid its own line: %s", log)
	}
	if !logsRebalance("b") {
		t.Error("a logger's own level does not win over root's")
	}
	must(t, alter(kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: "klamm.groups", Op: kmsg.IncrementalAlterConfigOpDelete}))
	if logsRebalance("c") {
		t.Error("a logger keeps a level that was deleted")
	}
	must(t, alter(set("root", "DEBUG")))
	if !logsRebalance("d") {
		t.Error("a logger without a level does not follow root")
	}
}

func TestClosingConnectionsIsLogged(t *testing.T) {
	n, takeLog := startLogged(t)
	must(t, connect(t, n, kgo.ClientID("victim")).Ping(t.Context()))
	req := &private.CloseConnectionsRequest{}
	operator := connect(t, n, private.ClientOptions()...)
	_, err := req.Send(t.Context(), operator)
	if !errors.Is(err, kerr.InvalidRequest) || strings.Contains(takeLog(), "closed connections") {
		t.Errorf("an empty filter gave %v, or was logged", err)
	}

	req.Args.ClientID = "victim"
	_, err = req.Send(t.Context(), operator)
	must(t, err)
	const want = `"client_id":"kgo","filter":{"client_id":"victim"},"connections":1,"message":"closed connections"`
	if log := takeLog(); !strings.Contains(log, want) {
		t.Errorf("no %s in %s", want, log)
	}
}
