//go:build kubernetes

package kubernetes

import (
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func TestRollout(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	r.install("--wait")
	racks := r.awaitHealth(3).Get("brokers.#.rack").Array()
	zones := map[string]bool{}
	for _, rack := range racks {
		zones[rack.Str] = true
	}
	if !maps.Equal(zones, map[string]bool{"zone-0": true, "zone-1": true, "zone-2": true}) {
		t.Errorf("the brokers' racks are %s, want the three zones", racks)
	}
	secret := dataOf(r.get(r.path("secrets", "klamm")))
	load := r.startLoad("orders", "")

	r.takeEvents()
	r.upgrade("--set=image.tag=next", `--set=settings.log\.retention\.hours=72`)
	r.expectEvents(
		"klamm-2 is stopping", "klamm-2 stopped", "klamm-2 is ready",
		"klamm-1 is stopping", "klamm-1 stopped", "klamm-1 is ready",
		"klamm-0 is stopping", "klamm-0 stopped", "klamm-0 is ready")
	load.finish()

	if settings := r.klamm("broker describe 2"); !strings.Contains(settings, "log.retention.hours") {
		t.Errorf("the new setting is not among those of broker 2:\n%s", settings)
	}
	if len(secret["cluster-secret"]) < 32 || !maps.Equal(dataOf(r.get(r.path("secrets", "klamm"))), secret) {
		t.Error("the generated secret is short, or the upgrade has changed it")
	}
}

// A pod's name leads nowhere, or to the pod before it, for as long as a name server keeps its answer.
func TestStaleNames(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	// CoreDNS often keeps an answer for 30 s. This is shorter, and still outlasts a broker's session and its dials.
	r.names.keepAnswers(r.namespace, 10*time.Second)
	r.install()
	load := r.startLoad("orders", "")
	r.upgrade("--set=image.tag=next")
	r.upgrade("--set=replicas=4")
	r.awaitHealth(4)
	load.finish()
}

// It does not run beside the other tests, since it keeps new pods off every node.
func TestEviction(t *testing.T) {
	r := newRelease(t)
	r.install()
	load := r.startLoad("orders", "")
	// This topic needs every broker, to show that a failed write would be noticed.
	fragile := r.startLoad("fragile", "--set min.insync.replicas=3", kgo.RecordRetries(1), kgo.DisableIdempotentWrite())

	cordon := func(on bool) {
		for number := range nodeCount {
			r.change(http.MethodPatch, "/api/v1/nodes/"+nodeName(number), object{"spec": object{"unschedulable": on}})
		}
	}
	evict := func(p *pod) (status int, message string) {
		eviction := object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": p.name}}
		status, answer, err := r.call(http.MethodPost, r.path("pods", p.name, "eviction"), eviction)
		noError(err)
		return status, answer.Get("message").Str
	}
	cordon(true)
	defer cordon(false)
	first, second := r.broker(1), r.broker(2)
	r.takeEvents()
	eventually(t, "the budget allows the first eviction", func() bool {
		status, _ := evict(first)
		return status == http.StatusCreated
	})
	eventually(t, "the evicted pod is gone", func() bool { return r.get(r.path("pods", first.name)).Get("metadata.uid").Str != first.uid })
	if status, message := evict(second); status != http.StatusTooManyRequests || !strings.Contains(message, "disruption budget") {
		t.Fatalf("the second eviction got %d %q", status, message)
	}
	load.awaitProgress()
	eventually(t, "a write to the fragile topic fails", fragile.hasFailures)

	// A rollout deletes pods without asking the budget. The broker then has to stay until the other one is back.
	r.change(http.MethodDelete, r.path("pods", second.name), nil)
	r.expectEvents("klamm-1 is stopping", "klamm-1 stopped", "klamm-2 is stopping")
	for start := time.Now(); time.Since(start) < 3*time.Second; {
		load.awaitProgress()
		r.expectEvents()
	}
	cordon(false)
	r.awaitSuccessor(first)
	r.awaitSuccessor(second)
	load.finish()
	if err := fragile.judge(); err == nil || !strings.Contains(err.Error(), "writes failed") {
		t.Errorf("the fragile topic was judged: %v", err)
	}
}

func TestScaling(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	r.install()
	load := r.startLoad("orders", "")

	r.takeEvents()
	r.upgrade("--set=replicas=4")
	r.expectEvents("klamm-3 is ready")
	r.awaitHealth(4)
	r.klamm("cluster rebalance --yes")
	load.awaitProgress()

	r.helmRefuses("broker 3 still holds", upgradeArgs("--set=replicas=3")...)
	r.helmRefuses("broker 3 still holds", "rollback", "klamm", "1")
	r.helm("rollback", "klamm", "2") // Helm leaves a refused rollback pending, until one succeeds.
	r.helmRefuses("voters cannot be lowered from 3 to 1", upgradeArgs("--set=voters=1")...)
	if replicas := r.statefulSet().Get("spec.replicas").Int(); replicas != 4 {
		t.Fatalf("the refused changes have left %d pods", replicas)
	}
	r.expectEvents()

	r.klamm("cluster drain 3 --yes")
	r.upgrade("--set=replicas=3")
	r.expectEvents("klamm-3 is stopping", "klamm-3 stopped")
	r.klamm("cluster remove 3")
	r.change(http.MethodDelete, r.path("persistentvolumeclaims", "data-klamm-3"), nil)
	r.awaitHealth(3)
	load.finish()
}

func TestGrowingALoneBroker(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	// A secret that is made from a file usually ends in a line break.
	r.createSecret("own", map[string][]byte{"cluster-secret": []byte("only for tests\n"), "admin-password": []byte("also for tests\n")})
	r.install("--set=replicas=1,voters=1,auth.enabled=true,existingSecret=own")
	load := r.startLoad("orders", "", kgo.SASL(scram.Auth{User: "admin", Pass: "also for tests"}.AsSha256Mechanism()))

	r.upgrade("--set=replicas=3,voters=3")
	eventually(t, "there are two voters beside the controller", func() bool {
		return r.awaitHealth(3).Get(`brokers.#(role=="voter")#|#`).Int() == 2
	})
	load.finish()
}

func TestLostVolume(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	r.install()
	load := r.startLoad("orders", "")
	// This topic has one copy of each partition, to show that a loss would be noticed.
	fragile := r.startLoad("fragile", "--replication-factor 1")
	fragile.stop()

	// Every broker loses its volume in turn, so that the last can have its records only from those that were refilled.
	for id := range 3 {
		old, claim := r.broker(id), r.path("persistentvolumeclaims", "data-"+r.broker(id).name)
		volume := r.get(claim).Get("spec.volumeName").Str
		r.change(http.MethodDelete, claim, nil)
		r.change(http.MethodDelete, r.path("pods", old.name), nil)
		r.awaitSuccessor(old)
		if r.get(claim).Get("spec.volumeName").Str == volume {
			t.Fatalf("%s has got its old volume back", old.name)
		}
		r.awaitHealth(3, "--ignore=single_copy")
		load.awaitProgress()
	}
	load.finish()
	if err := fragile.judge(); err == nil || !strings.Contains(err.Error(), "records are lost, and 0 are stored") {
		t.Errorf("the fragile topic was judged: %v", err)
	}
}

func TestReinstall(t *testing.T) {
	t.Parallel()
	r := newRelease(t)
	values := "--set=replicas=1,voters=1,auth.enabled=true"
	r.install(values)
	r.klamm("topic create kept")

	r.helm("uninstall", "klamm")
	eventually(t, "the pod is gone", func() bool { return r.get(r.path("pods")).Get("items.#").String() == "0" })
	r.install(values)
	// The login takes the password in the secret, which has to match the one on the volume.
	if topics := r.klamm("topic list"); !strings.Contains(topics, "kept") {
		t.Errorf("the topics are:\n%s", topics)
	}
}
