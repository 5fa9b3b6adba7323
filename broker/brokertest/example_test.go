package brokertest_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

func ExampleStart() {
	t := new(exampleT) // In a test, this is the *testing.T.
	defer t.end()

	c := brokertest.Start(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addr()), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("greetings"))
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer client.Close()

	ctx := context.Background()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).FirstErr(); err != nil {
		t.Fatalf("%v", err)
	}
	for _, r := range client.PollFetches(ctx).Records() {
		fmt.Println(r.Offset, string(r.Value))
	}
	// Output: 0 hello
}

// A producer carries on while each node in turn is killed.
func ExampleNode_Kill() {
	t := new(exampleT) // In a test, this is the *testing.T.
	defer t.end()

	c := brokertest.Start(t, brokertest.Nodes(3))
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer client.Close()
	send := func() {
		r, err := client.ProduceSync(context.Background(), &kgo.Record{Topic: "orders"}).First()
		if err != nil {
			t.Fatalf("%v", err)
		}
		fmt.Println("stored at offset", r.Offset)
	}

	send()
	for id := int32(1); id <= 3; id++ {
		c.Node(id).Kill()
		send()
		c.Node(id).Start()
	}
	// Output:
	// stored at offset 0
	// stored at offset 1
	// stored at offset 2
	// stored at offset 3
}

// exampleT stands in for the *testing.T that an example does not get.
type exampleT struct{ cleanups []func() }

func (t *exampleT) Cleanup(f func())                  { t.cleanups = append(t.cleanups, f) }
func (t *exampleT) Errorf(format string, args ...any) { log.Panicf(format, args...) }
func (t *exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (t *exampleT) Logf(format string, args ...any)   { log.Printf(format, args...) }
func (t *exampleT) Failed() bool                      { return false }
func (t *exampleT) Helper()                           {}

func (t *exampleT) TempDir() string {
	dir, err := os.MkdirTemp("", "brokertest")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (t *exampleT) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}
