//go:build kubernetes

package kubernetes

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/klamm-mq/klamm/integration/process"
)

const chartDir = "../../deploy/helm/klamm"

// release is the Helm release klamm, in a namespace that belongs to one test.
type release struct {
	*cluster
	t         *testing.T
	namespace string
}

// newRelease makes the namespace, and installs nothing. The test fails at its end if a broker has crashed or failed a liveness probe.
func newRelease(t *testing.T) *release {
	r := &release{cluster: sharedCluster(), t: t, namespace: strings.ToLower(t.Name() + "-" + rand.Text()[:8])}
	r.change(http.MethodPost, "/api/v1/namespaces", object{"metadata": object{
		"name": r.namespace, "labels": object{"pod-security.kubernetes.io/enforce": "restricted"},
	}})

	t.Cleanup(func() {
		for _, fault := range r.kubelet.take(r.kubelet.faults, r.namespace) {
			t.Error(fault)
		}
		if t.Failed() {
			for _, event := range r.get(r.path("events")).Get("items").Array() {
				t.Log(event.Get("[involvedObject.name,message]"))
			}
			for _, p := range r.kubelet.podsIn(r.namespace) {
				t.Logf("--- %s at %s\n%s", p.name, p.ip, process.Tail(p.log))
			}
		}
		// This frees the processor for the other tests. It fails if nothing was installed.
		_, _ = r.tryHelm("uninstall", "klamm")
	})
	return r
}

func (r *release) path(rest ...string) string { return corePath(r.namespace, rest...) }

func (r *release) statefulSet() gjson.Result {
	return r.get("/apis/apps/v1/namespaces/" + r.namespace + "/statefulsets/klamm")
}

// host is the name of the clients' Service.
func (r *release) host() string { return "klamm." + r.namespace + ".svc.cluster.local" }

func (r *release) createSecret(name string, data map[string][]byte) {
	r.change(http.MethodPost, r.path("secrets"), object{"metadata": object{"name": name}, "data": data})
}

func valuesFlag(values object) string { return "--values=" + tempFile(must(json.Marshal(values))) }

func (r *release) tryHelm(args ...string) (string, error) {
	flags := []string{"--kubeconfig=" + r.kubeconfig, "--namespace=" + r.namespace, "--timeout=" + patience.String()}
	out, err := tool("helm", append(args, flags...)...).CombinedOutput()
	return string(out), err
}

func (r *release) helm(args ...string) {
	r.t.Helper()
	if out, err := r.tryHelm(args...); err != nil {
		r.t.Fatalf("helm %q: %v\n%s", args, err, out)
	}
}

// helmRefuses expects a failure that gives this reason.
func (r *release) helmRefuses(reason string, args ...string) {
	r.t.Helper()
	if out, err := r.tryHelm(args...); err == nil || !strings.Contains(out, reason) {
		r.t.Fatalf("helm %q should fail with %q: %v\n%s", args, reason, err, out)
	}
}

func (r *release) install(flags ...string) {
	r.t.Helper()
	r.helm(append([]string{"install", "klamm", chartDir}, flags...)...)
	r.awaitRollout()
}

func upgradeArgs(flags ...string) []string {
	return append([]string{"upgrade", "klamm", chartDir, "--reuse-values"}, flags...)
}

func (r *release) upgrade(flags ...string) {
	r.t.Helper()
	r.helm(upgradeArgs(flags...)...)
	r.awaitRollout()
}

// awaitRollout waits until the StatefulSet has just the pods that it asks for, all up to date and ready.
func (r *release) awaitRollout() {
	r.t.Helper()
	eventually(r.t, "the StatefulSet has settled", func() bool {
		if faults := r.kubelet.take(r.kubelet.faults, r.namespace); faults != nil {
			r.t.Fatal(faults)
		}
		set := r.statefulSet()
		want, status := set.Get("spec.replicas").Int(), set.Get("status")
		return set.Exists() && status.Get("observedGeneration").Int() == set.Get("metadata.generation").Int() &&
			status.Get("replicas").Int() == want && status.Get("updatedReplicas").Int() == want && status.Get("readyReplicas").Int() == want
	})
}

// broker returns the newest pod that a node has been given for a broker.
func (r *release) broker(id int) *pod {
	pods := r.kubelet.podsIn(r.namespace)
	return pods[slices.IndexFunc(pods, func(p *pod) bool { return p.name == fmt.Sprint("klamm-", id) })]
}

// awaitSuccessor waits until another pod has taken the place of this one, and all are ready.
func (r *release) awaitSuccessor(old *pod) {
	r.t.Helper()
	eventually(r.t, old.name+" has a successor that is ready", func() bool {
		current := r.get(r.path("pods", old.name))
		return current.Get("metadata.uid").Str != old.uid && current.Get(`status.conditions.#(type=="Ready").status`).Str == "True"
	})
	r.awaitRollout()
}

// takeEvents returns what has happened to the brokers' pods since the last call, in order.
func (r *release) takeEvents() []string {
	isOfJob := func(event string) bool { return strings.HasPrefix(event, "klamm-scale-down") }
	return slices.DeleteFunc(r.kubelet.take(r.kubelet.events, r.namespace), isOfJob)
}

// expectEvents waits for as many events as it is given, and fails if they are others or more.
func (r *release) expectEvents(want ...string) {
	r.t.Helper()
	var got []string
	poll(func() bool {
		got = append(got, r.takeEvents()...)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		r.t.Fatalf("the pods' events are %q, want %q", got, want)
	}
}

// exec returns what kubectl exec klamm-0 -- klamm would run.
func (r *release) exec(line string) *exec.Cmd { return must(r.broker(0).command(strings.Fields(line))) }

func (r *release) klamm(line string) string {
	r.t.Helper()
	var errors strings.Builder
	cmd := r.exec(line)
	cmd.Stderr = &errors
	out, err := cmd.Output()
	if err != nil {
		r.t.Fatalf("klamm %s: %v\n%s%s", line, err, out, &errors)
	}
	return string(out)
}

// awaitHealth returns the cluster's status, once that has so many brokers and no problem.
func (r *release) awaitHealth(brokers int64, flags ...string) gjson.Result {
	r.t.Helper()
	var out []byte
	healthy := poll(func() bool {
		var err error
		out, err = r.exec("cluster status --check --json " + strings.Join(flags, " ")).Output()
		return err == nil && gjson.GetBytes(out, "brokers.#").Int() == brokers
	})
	if !healthy {
		r.t.Fatalf("the cluster is not healthy with %d brokers: %s", brokers, out)
	}
	return gjson.ParseBytes(out)
}
