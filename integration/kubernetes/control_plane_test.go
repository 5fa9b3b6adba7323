//go:build kubernetes

package kubernetes

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/klamm-mq/klamm/integration/process"
)

// The ports are fixed, since the network namespace is the test's own.
const (
	apiURL  = "https://localhost:6443"
	etcdURL = "http://127.0.0.1:2379"
)

// object is JSON to be sent.
type object = map[string]any

// cluster is the real control plane, with the parts of Kubernetes that the test plays.
type cluster struct {
	client     *http.Client
	token      string
	kubeconfig string
	kubelet    *kubelet
	names      nameCache
}

// sharedCluster starts the cluster at its first use. It ends with the test program's process namespace.
var sharedCluster = sync.OnceValue(func() *cluster {
	ca := newIdentity(nil, "kubernetes")
	c := &cluster{token: rand.Text(), client: &http.Client{Transport: &http.Transport{
		TLSClientConfig: ca.trusting("localhost"), ForceAttemptHTTP2: true,
	}}}
	c.kubeconfig = tempFile(must(json.Marshal(object{
		"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": []object{{"name": "test", "cluster": object{"server": apiURL, "certificate-authority-data": ca.certificatePEM()}}},
		"users":    []object{{"name": "test", "user": object{"token": c.token}}},
		"contexts": []object{{"name": "test", "context": object{"cluster": "test", "user": "test"}}},
	})))

	createPodNetwork()
	c.startAPIServer(ca)
	// No server is given a cloud provider or a place to send traces to, and none has one by default.
	shared := []string{"--kubeconfig=" + c.kubeconfig, "--leader-elect=false", "--secure-port=0"}
	startServer("kube-scheduler", shared...)
	startServer("kube-controller-manager", append(shared, "--controllers=statefulset,job,disruption,endpointslice,serviceaccount,"+
		"persistentvolume-binder,pvc-protection,garbagecollector")...)
	c.serveDNS()
	c.kubelet = startKubelet(c)
	return c
})

func (c *cluster) startAPIServer(ca *identity) {
	startServer("etcd", "--data-dir="+filepath.Join(os.TempDir(), "etcd"), "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL, "--listen-peer-urls=http://127.0.0.1:2380")

	own := newIdentity(ca, "kube-apiserver", "localhost")
	key := tempFile(own.keyPEM())
	server := startServer("kube-apiserver", "--etcd-servers="+etcdURL, "--bind-address=127.0.0.1", "--advertise-address="+gateway,
		"--tls-cert-file="+tempFile(own.certificatePEM()), "--tls-private-key-file="+key,
		"--token-auth-file="+tempFile([]byte(c.token+",test,test,system:masters\n")),
		"--service-account-issuer="+apiURL, "--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--service-cluster-ip-range=10.96.0.0/16", "--endpoint-reconciler-type=none", "--enable-priority-and-fairness=false",
		// No controller watches over the nodes, so none would lift the taint that a new one gets.
		"--disable-admission-plugins=TaintNodesByCondition",
		// This copies a node's zone to its pods.
		"--feature-gates=PodTopologyLabelsAdmission=true")

	ready := poll(func() bool {
		status, _, _ := c.call(http.MethodGet, "/readyz", nil)
		return status == http.StatusOK || !server.Running()
	})
	if !ready || !server.Running() {
		panic("kube-apiserver did not start:\n" + process.Tail(serverLog("kube-apiserver")))
	}
}

func serverLog(name string) string { return filepath.Join(os.TempDir(), name+".log") }

func startServer(name string, args ...string) *process.Child {
	log := must(os.Create(serverLog(name)))
	defer log.Close()
	cmd := tool(name, args...)
	cmd.Env = append(cmd.Env, "GOGC=400") // The servers spend much of their start on collecting garbage.
	cmd.Stdout, cmd.Stderr = log, log
	return must(process.Spawn(cmd))
}

// send begins a request to the API server. A PATCH is a strategic merge.
func (c *cluster) send(method, path string, body any) (*http.Response, error) {
	var content []byte
	if body != nil {
		content = must(json.Marshal(body))
	}
	req := must(http.NewRequest(method, apiURL+path, bytes.NewReader(content)))
	req.Header.Set("Authorization", "Bearer "+c.token)
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	return c.client.Do(req)
}

func (c *cluster) call(method, path string, body any) (status int, answer gjson.Result, err error) {
	resp, err := c.send(method, path, body)
	if err != nil {
		return 0, answer, err
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	return resp.StatusCode, gjson.ParseBytes(content), err
}

// watch passes on every object of a kind, and then each change of one. It never returns.
func (c *cluster) watch(path string, handle func(manifest gjson.Result)) {
	// The API server may end a watch. The next one begins with all the objects again.
	for range time.Tick(100 * time.Millisecond) {
		resp, err := c.send(http.MethodGet, path+"?watch=true&resourceVersion=0", nil)
		if err != nil {
			continue
		}
		var event json.RawMessage
		for events := json.NewDecoder(resp.Body); events.Decode(&event) == nil; {
			if manifest := gjson.GetBytes(event, "object"); manifest.Get("metadata.uid").Exists() {
				handle(manifest)
			}
		}
		_ = resp.Body.Close()
	}
}

// get returns a result that does not exist if the object does not, or if the API server fails to answer.
func (c *cluster) get(path string) gjson.Result {
	status, answer, err := c.call(http.MethodGet, path, nil)
	if err != nil || status != http.StatusOK {
		return gjson.Result{}
	}
	return answer
}

// change panics unless the request succeeds.
func (c *cluster) change(method, path string, body any) {
	status, answer, err := c.call(method, path, body)
	noError(err)
	if status >= http.StatusMultipleChoices {
		panic(fmt.Errorf("%s %s: %d %s", method, path, status, answer.Get("message")))
	}
}

// corePath returns the path of something in a namespace, in the core API group.
func corePath(namespace string, rest ...string) string {
	return "/api/v1/namespaces/" + namespace + "/" + strings.Join(rest, "/")
}
