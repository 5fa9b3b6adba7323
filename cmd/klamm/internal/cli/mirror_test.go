package cli

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/brokertest"
	"github.com/klamm-mq/klamm/integration/issuer"
)

// startMirroring starts a broker that syncs its mirrors often. Its logs are in the returned text.
func startMirroring(t *testing.T, pairs ...string) (views, *lockedBuffer) {
	c := brokertest.New(t, settings(append(pairs, "mirror.sync.interval.ms=100", "offsets.topic.num.partitions=2")...)...)
	logs := new(lockedBuffer)
	c.Node(1).Config().Logger = zerolog.New(logs)
	c.Start()
	return views{newShell(t, c.Addr()), c.Node(1)}, logs
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// awaits repeats a command until its output has the phrase, however the columns are padded.
func (sh shell) awaits(command, phrase string) {
	sh.t.Helper()
	eventually(sh.t, fmt.Sprintf("klamm %s shows %q", command, phrase), func() bool {
		return strings.Contains(strings.Join(strings.Fields(sh.run(sh.t.Context(), command).out), " "), phrase)
	})
}

func TestMirrorFromCreationToFailover(t *testing.T) {
	source, sourceCluster := startShell(t)
	v, _ := startMirroring(t)
	create := "mirror create old --topics shop.* --groups .* --source "
	v.fails("mirror create old --source x:1", "--topics")
	v.fails("mirror create old --topics .*", "no mirror.sources.dir")
	v.fails("mirror create ../old --topics .* --source "+sourceCluster.Addr(), "a mirror's name")
	v.fails("mirror create old --topics ( --source "+sourceCluster.Addr(), "missing closing )")
	v.fails(create+",", "has no address")
	v.fails(create+v.node.Addr(), "cannot mirror itself")
	v.fails(create+sourceCluster.Addr()+" --acls", "no authorizer")
	v.fails("mirror describe old", `there is no mirror "old"`)

	source.fed("a\nb\n").ok("produce shop.orders")
	source.fed("a\n").ok("produce shop.carts")
	source.fed("a\n").ok("produce other")
	v.shows(create+sourceCluster.Addr(), "with 2 topics")
	v.fails(create+sourceCluster.Addr(), "already exists")
	v.awaits("mirror describe old --partitions", "shop.orders-0 1 2 2 0 0.0")
	v.prints("consume shop.orders -e", "a\nb\n")
	v.fed("c\n").fails("produce shop.orders", "POLICY_VIOLATION", "read-only until")

	v.shows("mirror pause old", "Paused 2 topics")
	source.fed("c\nd\ne\n").ok("produce shop.orders")
	v.awaits("mirror list", "paused 2 3")
	v.shows("cluster status", "Mirror old: paused, 2 topics, behind by 3 records")
	contains(t, v.page("/metrics"), `klamm_mirror_lag_records{mirror="old",topic="shop.orders"} 3`,
		`klamm_mirror_lag_seconds{mirror="old",topic="shop.orders"}`, `klamm_mirror_topics{mirror="old",state="paused"} 2`)
	contains(t, v.page("/mirrors"), `href="mirror?name=old"`, `paused</span> <td class="n">2<td class="n">3`)
	v.fails("mirror promote old --yes", "resume it first")
	v.ok("mirror resume old")
	v.awaits("mirror list", "mirroring 2 0 0.0")

	v.shows("mirror resync old --yes", "No topic has failed")
	source.ok("topic delete shop.carts")
	v.awaits("mirror describe old", "shop.carts 1 unknown")
	v.show("mirror_failed", "1 topic of the mirror old failed (shop.carts)")
	v.shows("mirror describe old", "failed: source-replaced", "the topic was deleted on the source")
	contains(t, v.page("/mirror?name=old"), "source-replaced: the topic was deleted on the source")
	source.fed("new\n").ok("produce shop.carts")
	v.fails("mirror resync old", "add --yes")
	v.shows("mirror resync old --yes", "Copying 1 topic again")
	v.awaits("consume shop.carts -e", "new")

	v.fails("mirror delete old", "is not promoted")
	v.awaits("mirror list", "mirroring 2 0 0.0")
	sourceCluster.Stop()
	v.fails("mirror promote old --yes", "cannot reach the source")
	v.shows("mirror failover old --dry-run", "shop.orders mirroring 0")
	v.shows("mirror failover old --yes", "Failed over 2 topics")
	v.fed("f\n").ok("produce shop.orders")
	v.prints("consume shop.orders -e", "a\nb\nc\nd\ne\nf\n")
	v.ok("mirror delete old")
	v.prints("mirror list --json", "[]\n")
	v.show("", "")
}

func TestMirrorSaysThatItsSourceWantsTLS(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				// This is the alert with which Java answers a request in plain text.
				_, _ = conn.Write([]byte{21, 3, 3, 0, 2, 2, 80})
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}()
		}
	}()
	v, _ := startMirroring(t)
	v.fails("mirror create old --topics .* --source "+listener.Addr().String(), "tls endpoint")
}

const authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"

func TestMirrorLogsInFollowsANewPasswordAndCopiesACLs(t *testing.T) {
	const first, second = "first-Pa55word", "second-Pa55word"
	certificate, withKey := selfSigned(t)
	nobody, sourceCluster := startShell(t, settings("listeners=SASL_SSL://127.0.0.1:0", "ssl.keystore.type=PEM",
		"ssl.keystore.location="+withKey, "sasl.enabled.mechanisms=SCRAM-SHA-256", "connection.failed.authentication.delay.ms=1",
		"initial.user.name=admin", "initial.user.password=secret", "super.users=User:admin", authorizer)...)
	source := nobody.with("KLAMM_USER=admin", "KLAMM_PASSWORD=secret", "KLAMM_TLS_CA="+certificate)
	source.fed(first).ok("user create mirror")
	source.fed("a\n").ok("produce orders")
	source.ok("acl create --principal mirror --allow read,describe-configs --topic orders")
	source.ok("acl create --principal mirror --allow describe --cluster")
	source.ok("acl create --principal shop --allow write --topic orders,other --transactional-id shop")
	source.ok("acl create --principal shop --allow alter --cluster")
	source.ok("acl create --principal billing --allow read --topic orders")

	dir := t.TempDir()
	file := filepath.Join(dir, "old.properties")
	usePassword := func(password string) {
		must(t, os.WriteFile(file, fmt.Appendf(nil, "bootstrap.servers=%s\r\nsecurity.protocol=SASL_SSL\r\n"+
			"ssl.truststore.type=PEM\r\nssl.truststore.location=%s\r\nsasl.mechanism=SCRAM-SHA-256\r\n"+
			"sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=\"mirror\" password=\"%s\";\r\n",
			sourceCluster.Addr(), certificate, password), 0o600))
	}
	v, logs := startMirroring(t, "mirror.sources.dir="+dir, "super.users=User:ANONYMOUS", authorizer)
	usePassword(second)
	replies := v.fails("mirror create old --topics orders", "SASL_AUTHENTICATION_FAILED").errors
	usePassword(first)
	v.fails("mirror create old --topics orders --source "+v.node.Addr(), "old.properties names the source")
	v.ok("mirror create old --topics orders --acls")
	v.awaits("consume orders -e", "a")

	acls := v.ok("acl list")
	contains(t, acls, "User:shop allow write topic orders", "User:shop allow write transactional-id shop", "User:billing")
	if strings.Contains(acls, "other") || strings.Contains(acls, "cluster") {
		t.Errorf("ACLs that do not bear on the mirror were copied:\n%s", acls)
	}
	v.ok("acl create --principal shop --allow write --topic orders")
	source.ok("acl delete -y --principal shop --topic orders")
	source.ok("acl delete -y --principal billing")
	eventually(t, "an ACL that the source dropped is gone", func() bool { return !strings.Contains(v.ok("acl list"), "billing") })
	v.shows("acl list", "User:shop allow write topic orders")

	source.fed(second).ok("user password mirror")
	sourceCluster.Node(1).Restart()
	v.awaits("mirror describe old", "SASL_AUTHENTICATION_FAILED")
	replies += v.ok("mirror describe old --json") + v.page("/mirror?name=old") + v.page("/metrics") + v.ok("cluster status")
	usePassword(second)
	source.fed("b\n").ok("produce orders")
	v.awaits("consume orders -e", "a b")

	v.node.Stop()
	seen := map[string]string{"a reply": replies, "the log": logs.String()}
	must(t, filepath.WalkDir(v.node.DataDir(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "reserve" {
			return err
		}
		content, err := os.ReadFile(path)
		seen[path] = string(content)
		return err
	}))
	for place, text := range seen {
		if strings.Contains(text, "Pa55word") {
			t.Errorf("a password shows in %s", place)
		}
	}
}

func TestMirrorLogsInWithAToken(t *testing.T) {
	provider := issuer.StartMock(t)
	options := settings("listeners=SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms=OAUTHBEARER")
	for name, value := range provider.Settings() {
		options = append(options, brokertest.Set(name, value))
	}
	source, sourceCluster := startShell(t, options...)

	dir := t.TempDir()
	file := filepath.Join(dir, "old.properties")
	must(t, os.WriteFile(file, fmt.Appendf(nil, "bootstrap.servers=%s\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n"+
		"sasl.oauthbearer.token.endpoint.url=%s\nsasl.oauthbearer.client.credentials.client.id=%s\n"+
		"sasl.oauthbearer.client.credentials.client.secret=%s\n",
		sourceCluster.Addr(), provider.TokenURL(), issuer.ClientID, issuer.ClientSecret), 0o600))
	source.fed("a\n").ok("produce orders --command-config " + file)

	v, _ := startMirroring(t, "mirror.sources.dir="+dir)
	v.ok("mirror create old --topics .*")
	v.awaits("consume orders -e", "a")
}
