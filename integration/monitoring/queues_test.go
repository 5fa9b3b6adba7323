//go:build monitoring

package monitoring

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/internal/config"
)

func TestAQueueIsShownAndRedrivenInABrowser(t *testing.T) {
	c := brokertest.Start(t, brokertest.Set("offsets.topic.num.partitions", "1"))
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addr()), kgo.ShareGroup("workers"), kgo.FetchMaxWait(100*time.Millisecond))
	must(t, err)
	t.Cleanup(client.Close)
	ctx, admin := t.Context(), kadm.NewClient(client)
	_, err = admin.CreateTopics(ctx, 1, -1, nil, "jobs", "retries")
	must(t, err)
	altered, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "workers",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "share.retry.backoff.ms", Value: new("60000")},
			{Name: config.DeadLetterTopic, Value: new("dlq.jobs")},
		},
	}}}).RequestWith(ctx, client)
	must(t, err)
	must(t, kerr.ErrorForCode(altered.Resources[0].ErrorCode))
	must(t, client.ProduceSync(ctx, &kgo.Record{Topic: "jobs", Value: []byte("broken-job")}, &kgo.Record{Topic: "jobs"}).FirstErr())
	client.AddConsumeTopics("jobs")
	records := client.PollFetches(ctx).Records()
	records[0].Ack(kgo.AckReject)
	records[1].Ack(kgo.AckRelease)
	must(t, client.FlushAcks(ctx))

	url, b := "http://"+c.Node(1).HTTPAddr(), startBrowser(t)
	b.open(url + "/group?name=workers")
	b.waitForText("the dead-letter topic dlq.jobs does not exist. Waiting for that: 1.")
	b.waitForText("jobs 0 0 0 1 1")
	b.inspect("queue")
	_, err = admin.CreateTopic(ctx, 1, -1, map[string]*string{config.DeadLetterEnable: new("true")}, "dlq.jobs")
	must(t, err)
	b.waitForText("Dead records get a letter in dlq.jobs.")
	b.waitUntil(`!document.body.innerText.includes("Not written yet")`)

	b.follow("Redrive")
	b.fill("to", "nowhere")
	b.follow("Preview")
	b.waitForText(`There is no topic "nowhere"`)
	b.fill("to", "retries")
	b.follow("Preview")
	b.waitForText("Records to redrive: 1.")
	b.follow("Redrive")
	b.waitForText("Records redriven to retries: 1.")
	b.open(url + "/records?topic=retries")
	b.waitForText("broken-job")
}
