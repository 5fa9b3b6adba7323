//go:build kubernetes

package kubernetes

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/tidwall/gjson"

	"github.com/klamm-mq/klamm/integration/process"
)

// pod is one pod on a node, from its start to its removal. Only its first container is run, and never a second time: whatever would
// make a kubelet restart it is a fault.
type pod struct {
	kubelet              *kubelet
	manifest, container  gjson.Result
	uid, namespace, name string
	netns, ip            string
	root, log            string // These are paths.
	// delete tells the pod that it has been deleted in the API.
	delete context.CancelFunc
}

func (p *pod) event(what string) { p.kubelet.record(p.kubelet.events, p, what) }

func (p *pod) fault(format string, args ...any) {
	p.kubelet.record(p.kubelet.faults, p, fmt.Sprintf(format, args...))
}

func (p *pod) run(deleted context.Context) {
	phase := "Succeeded"
	if err := p.runContainer(deleted); err != nil {
		phase = "Failed"
		if p.manifest.Get("spec.restartPolicy").Str == "Always" {
			p.fault("failed: %v", err)
		}
	}
	p.event("stopped")
	p.setStatus(phase, false)
	run("ip", "netns", "delete", p.netns)

	<-deleted.Done()
	p.tell(http.MethodDelete, "", object{"gracePeriodSeconds": 0, "preconditions": object{"uid": p.uid}})
}

// runContainer returns once the process has ended.
func (p *pod) runContainer(deleted context.Context) error {
	p.createRoot()
	if err := p.mountVolumes(); err != nil {
		return err
	}
	cmd, err := p.command(nil)
	if err != nil {
		return err
	}
	log := must(os.Create(p.log))
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	child := must(process.Spawn(cmd))
	p.setStatus("Running", false)

	running, stop := context.WithCancel(deleted)
	go func() {
		<-child.Done()
		stop()
	}()
	go p.watchLiveness(running)
	p.watchReadiness(running)

	if !child.Running() {
		return child.Wait(context.Background())
	}
	p.event("is stopping")
	grace := time.Duration(p.manifest.Get("spec.terminationGracePeriodSeconds").Int()) * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	return child.Terminate(ctx)
}

func (p *pod) watchLiveness(ctx context.Context) {
	p.probe(ctx, p.container.Get("livenessProbe"), func(alive bool) {
		if !alive {
			p.fault("failed its liveness probe")
		}
	})
}

func (p *pod) watchReadiness(ctx context.Context) {
	isReady, wasEverReady := false, false
	p.probe(ctx, p.container.Get("readinessProbe"), func(ready bool) {
		if ready && !wasEverReady {
			wasEverReady = true
			p.event("is ready")
		}
		if ready != isReady {
			isReady = ready
			p.setStatus("Running", ready)
		}
	})
}

// probe reports each success of an HTTP probe, and each failure from its threshold on, until ctx ends.
func (p *pod) probe(ctx context.Context, probe gjson.Result, report func(ok bool)) {
	if !probe.Exists() {
		<-ctx.Done()
		return
	}
	seconds := func(field string) time.Duration { return time.Duration(probe.Get(field).Int()) * time.Second }
	client := http.Client{Timeout: seconds("timeoutSeconds"), Transport: &http.Transport{DisableKeepAlives: true}}
	url := probe.Get("httpGet.scheme").Str + "://" + p.address(probe.Get("httpGet.port").Str) + probe.Get("httpGet.path").Str

	// A kubelet makes its first probe at a random time within the period. This one is early, to keep the tests short.
	failures := int64(0)
	for wait := 500 * time.Millisecond; ; wait = seconds("periodSeconds") {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		failures++
		resp, err := client.Get(url)
		if err == nil {
			_ = resp.Body.Close()
			if resp.StatusCode < http.StatusBadRequest {
				failures = 0
			}
		}
		if failures == 0 || failures >= probe.Get("failureThreshold").Int() {
			report(failures == 0)
		}
	}
}

// address returns where the container's port with this name is.
func (p *pod) address(port string) string {
	return net.JoinHostPort(p.ip, p.container.Get(`ports.#(name=="`+port+`").containerPort`).String())
}

func (p *pod) setStatus(phase string, ready bool) {
	condition := object{"type": "Ready", "status": "False", "lastTransitionTime": time.Now().UTC().Format(time.RFC3339)}
	if ready {
		condition["status"] = "True"
	}
	p.tell(http.MethodPatch, "/status", object{
		"metadata": object{"uid": p.uid},
		"status":   object{"phase": phase, "podIP": p.ip, "podIPs": []object{{"ip": p.ip}}, "conditions": []object{condition}},
	})
}

// tell sends a request about this pod, again if the API server fails. It refuses one about a pod that is gone, which does no harm.
func (p *pod) tell(method, subresource string, body object) {
	poll(func() bool {
		status, _, err := p.kubelet.cluster.call(method, corePath(p.namespace, "pods", p.name+subresource), body)
		return err == nil && status < http.StatusInternalServerError
	})
}
