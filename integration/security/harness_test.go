package security

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm-mq/klamm/broker"
	"github.com/klamm-mq/klamm/broker/brokertest"
)

const (
	// patience is the longest wait; only a failing test uses it up.
	patience = 2 * time.Minute

	standardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
)

type settings = map[string]string

// withACLs is a listener with the PLAIN users admin, alice and bob, of whom admin may do everything.
func withACLs(more settings) settings {
	s := settings{
		"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required ` +
			`user_admin="admin-secret" user_alice="alice-secret" user_bob="bob-secret";`,
		"authorizer.class.name": standardAuthorizer, "super.users": "User:admin", "connection.failed.authentication.delay.ms": "1",
	}
	maps.Copy(s, more)
	return s
}

func as(user string) kgo.Opt {
	return kgo.SASL(plain.Auth{User: user, Pass: user + "-secret"}.AsMechanism())
}

func cluster(t *testing.T, nodes int, s settings) *brokertest.Cluster {
	opts := []brokertest.Option{
		brokertest.Nodes(nodes), brokertest.Set("offsets.topic.num.partitions", "1"),
		brokertest.Set("transaction.state.log.num.partitions", "1"),
	}
	for name, value := range s {
		opts = append(opts, brokertest.Set(name, value))
	}
	return brokertest.Start(t, opts...)
}

// logged is a broker's log.
type logged struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logged) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logged) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// startWithConfig runs a node with a configuration of the test's own in place of brokertest's, so that the test decides on the
// listeners and on the cluster's secret. It returns the node's whole log, down to the debug level.
func startWithConfig(t *testing.T, config broker.Config) (*broker.Broker, *logged, error) {
	node, log := brokertest.New(t).Node(1), new(logged)
	config.DataDir, config.HTTP, config.Logger = node.DataDir(), cmp.Or(config.HTTP, "off"), zerolog.New(log)
	*node.Config() = config
	err := node.TryStart()
	return node.Broker(), log, err
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func client(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	c := must(kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(addr), kgo.MetadataMinAge(10 * time.Millisecond), kgo.ProducerLinger(0),
	}, opts...)...))
	t.Cleanup(c.Close)
	return c
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantCode(t *testing.T, what string, got int16, want error) {
	t.Helper()
	wantError(t, what, kerr.ErrorForCode(got), want)
}

func createTopics(t *testing.T, c *kgo.Client, names ...string) {
	t.Helper()
	created, err := kadm.NewClient(c).CreateTopics(bounded(t), 1, -1, nil, names...)
	check(t, errors.Join(err, created.Error()))
}

func grant(t *testing.T, c *kgo.Client, acls *kadm.ACLBuilder) {
	t.Helper()
	results, err := kadm.NewClient(c).CreateACLs(bounded(t), acls)
	check(t, err)
	for _, r := range results {
		check(t, r.Err)
	}
}

func allow(user string, ops ...kadm.ACLOperation) *kadm.ACLBuilder {
	return kadm.NewACLs().Allow("User:" + user).Operations(ops...).ResourcePatternType(kadm.ACLPatternLiteral)
}

func produce(t *testing.T, c *kgo.Client, topic, value string) error {
	return c.ProduceSync(bounded(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr()
}

// consume returns the next record's value.
func consume(t *testing.T, c *kgo.Client) (string, error) {
	fetches := c.PollRecords(bounded(t), 1)
	if err := fetches.Err(); err != nil {
		return "", err
	}
	return string(fetches.Records()[0].Value), nil
}

// wire is a connection that neither negotiates nor retries.
type wire struct {
	t *testing.T
	net.Conn
}

func dial(t *testing.T, addr string) wire {
	conn := must(net.Dial("tcp", addr))
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return wire{t, conn}
}

func frame(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("wire")).AppendRequest(nil, req, 1)
}

// exchange returns the frame that answers these bytes, or nil if the broker hangs up.
func (w wire) exchange(sent []byte) []byte {
	w.t.Helper()
	var size uint32
	_, err := w.Write(sent)
	if err == nil {
		err = binary.Read(w, binary.BigEndian, &size)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatal(err)
	} else if err != nil {
		return nil
	}
	body := make([]byte, size)
	must(io.ReadFull(w, body))
	return body
}

// ask returns nil if the broker hangs up.
func (w wire) ask(req kmsg.Request) kmsg.Response {
	w.t.Helper()
	body := w.exchange(frame(req))
	if body == nil {
		return nil
	}
	body = body[4:]
	if req.IsFlexible() && req.Key() != int16(kmsg.ApiVersions) {
		body = body[1:]
	}
	resp := req.ResponseKind()
	check(w.t, resp.ReadFrom(body))
	return resp
}

func (w wire) login(user, password string) *kmsg.SASLAuthenticateResponse {
	w.t.Helper()
	wantCode(w.t, "handshake",
		w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse).ErrorCode, nil)
	return w.ask(&kmsg.SASLAuthenticateRequest{
		Version: 1, SASLAuthBytes: []byte("\x00" + user + "\x00" + password),
	}).(*kmsg.SASLAuthenticateResponse)
}

func dialAs(t *testing.T, addr, user string) wire {
	w := dial(t, addr)
	wantCode(t, "login", w.login(user, user+"-secret").ErrorCode, nil)
	return w
}

func (w wire) served() bool { return w.ask(&kmsg.MetadataRequest{Version: 1}) != nil }

func (w wire) apis() []kmsg.ApiVersionsResponseApiKey {
	return w.ask(&kmsg.ApiVersionsRequest{}).(*kmsg.ApiVersionsResponse).ApiKeys
}

// listenOnLoopback stands in for a listener on any address.
func listenOnLoopback(addr string) (net.Listener, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return claimed{l, &net.TCPAddr{IP: must(net.ResolveTCPAddr("tcp", addr)).IP, Port: l.Addr().(*net.TCPAddr).Port}}, nil
}

type claimed struct {
	net.Listener
	addr net.Addr
}

func (c claimed) Addr() net.Addr { return c.addr }

// reportPeerPort gives the peer port, which is asked for as port 1, a free port and reports it.
func reportPeerPort(port chan<- string) func(string) (net.Listener, error) {
	return func(addr string) (net.Listener, error) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil && strings.HasSuffix(addr, ":1") {
			port <- l.Addr().String()
		}
		return l, err
	}
}

func everyACL() *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func countACLs(resp *kmsg.DescribeACLsResponse) (n int) {
	for _, r := range resp.Resources {
		n += len(r.ACLs)
	}
	return n
}

// awaitACLs waits until every broker has n ACLs.
func awaitACLs(t *testing.T, c *kgo.Client, n int) {
	ctx := bounded(t)
	for _, b := range c.DiscoveredBrokers() {
		for countACLs(must(everyACL().RequestWith(ctx, b))) != n {
			time.Sleep(time.Millisecond)
		}
	}
}
