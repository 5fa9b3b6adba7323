//go:build kubernetes

package kubernetes

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tidwall/gjson"
)

// There are two nodes in each of three zones.
const nodeCount, zoneCount = 6, 3

// kubelet runs the pods of every node, and provisions their volumes.
type kubelet struct {
	cluster *cluster
	// binary is a copy of klamm that the pods' root directories can link to.
	binary string

	mu   sync.Mutex
	pods []*pod // It has every pod that has ever been bound to a node, oldest first.
	// events lists what has happened to the pods of each namespace, and faults what should not have.
	events, faults map[string][]string
}

func nodeName(number int) string { return fmt.Sprint("node-", number) }

func startKubelet(c *cluster) *kubelet {
	k := &kubelet{cluster: c, binary: filepath.Join(os.TempDir(), "klamm"), events: map[string][]string{}, faults: map[string][]string{}}
	run("install", "-m", "755", os.Getenv(binaryVariable), k.binary)

	// The API server fetches a pod's log from its node.
	logs := http.NewServeMux()
	logs.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		pods := k.podsIn(r.PathValue("namespace"))
		http.ServeFile(w, r, pods[slices.IndexFunc(pods, func(p *pod) bool { return p.name == r.PathValue("pod") })].log)
	})
	port := httptest.NewTLSServer(logs).Listener.Addr().(*net.TCPAddr).Port

	for number := range nodeCount {
		c.change(http.MethodPost, "/api/v1/nodes", object{
			"metadata": object{"name": nodeName(number), "labels": object{
				"kubernetes.io/hostname": nodeName(number), "topology.kubernetes.io/zone": fmt.Sprint("zone-", number%zoneCount),
			}},
			"status": object{
				"capacity":        object{"cpu": "64", "memory": "256Gi", "pods": "110"},
				"addresses":       []object{{"type": "InternalIP", "address": "127.0.0.1"}},
				"daemonEndpoints": object{"kubeletEndpoint": object{"Port": port}},
			},
		})
	}
	go c.watch("/api/v1/pods", k.syncPod)
	go c.watch("/api/v1/persistentvolumeclaims", k.provisionVolume)
	return k
}

func (k *kubelet) syncPod(manifest gjson.Result) {
	if !manifest.Get("spec.nodeName").Exists() {
		return
	}
	p := k.admit(manifest)
	if manifest.Get("metadata.deletionTimestamp").Exists() {
		p.delete()
	}
}

// admit starts a pod unless it is known.
func (k *kubelet) admit(manifest gjson.Result) *pod {
	k.mu.Lock()
	defer k.mu.Unlock()
	uid := manifest.Get("metadata.uid").Str
	if i := slices.IndexFunc(k.pods, func(p *pod) bool { return p.uid == uid }); i >= 0 {
		return k.pods[i]
	}

	dir := filepath.Join(os.TempDir(), uid)
	p := &pod{
		kubelet: k, manifest: manifest, container: manifest.Get("spec.containers.0"),
		uid: uid, namespace: manifest.Get("metadata.namespace").Str, name: manifest.Get("metadata.name").Str,
		root: dir, log: dir + ".log",
	}
	p.netns, p.ip = attachPod(len(k.pods))
	deleted, cancel := context.WithCancel(context.Background())
	p.delete = cancel
	k.pods = append(k.pods, p)
	go p.run(deleted)
	return p
}

// provisionVolume makes a directory for a new claim. The controller manager binds the two.
func (k *kubelet) provisionVolume(claim gjson.Result) {
	name := "volume-" + claim.Get("metadata.uid").Str
	if os.Mkdir(volumeDir(name), 0o755) != nil {
		return // It has been provisioned before.
	}
	noError(os.Mkdir(filepath.Join(volumeDir(name), "lost+found"), 0o700))
	k.cluster.change(http.MethodPost, "/api/v1/persistentvolumes", object{
		"metadata": object{"name": name},
		"spec": object{
			"capacity": claim.Get("spec.resources.requests").Value(), "accessModes": claim.Get("spec.accessModes").Value(),
			"claimRef": claim.Get("metadata.{namespace,name,uid}").Value(), "hostPath": object{"path": volumeDir(name)},
		},
	})
}

func volumeDir(name string) string { return filepath.Join(os.TempDir(), name) }

// podsIn returns the pods that a namespace has had, newest first.
func (k *kubelet) podsIn(namespace string) []*pod {
	k.mu.Lock()
	defer k.mu.Unlock()
	pods := slices.DeleteFunc(slices.Clone(k.pods), func(p *pod) bool { return p.namespace != namespace })
	slices.Reverse(pods)
	return pods
}

// record adds a line about a pod to events or to faults.
func (k *kubelet) record(lines map[string][]string, p *pod, what string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	lines[p.namespace] = append(lines[p.namespace], p.name+" "+what)
}

// take returns the lines of events or of faults that have been added for a namespace since the last call.
func (k *kubelet) take(lines map[string][]string, namespace string) []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer delete(lines, namespace)
	return lines[namespace]
}
