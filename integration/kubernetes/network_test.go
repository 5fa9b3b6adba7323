//go:build kubernetes

package kubernetes

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/net/dns/dnsmessage"
)

const (
	bridge = "pods"
	// gateway is the test's own address in the pods' network.
	gateway    = "10.88.0.1"
	nameServer = gateway + ":53"
)

func createPodNetwork() {
	// A bridge without an address of its own would change it as pods come and go.
	run("ip", "link", "add", "name", bridge, "address", "02:00:00:00:00:01", "type", "bridge")
	run("ip", "address", "add", gateway+"/16", "dev", bridge)
	run("ip", "link", "set", bridge, "up")
}

// attachPod makes a network namespace with an address that no pod has had. Once that is deleted, nothing answers there.
func attachPod(number int) (netns, ip string) {
	netns, ip = fmt.Sprint("pod", number), fmt.Sprintf("10.88.%d.%d", 1+number/250, 1+number%250)
	run("ip", "netns", "add", netns)
	run("ip", "link", "add", "name", netns, "master", bridge, "up", "type", "veth", "peer", "name", "eth0", "netns", netns)
	run("ip", "-n", netns, "address", "add", ip+"/16", "dev", "eth0")
	run("ip", "-n", netns, "link", "set", "eth0", "up")
	run("ip", "-n", netns, "link", "set", "lo", "up")
	return netns, ip
}

// endpointSlices returns what the controller manager has found for a Service.
func (c *cluster) endpointSlices(namespace, service string) []gjson.Result {
	path := "/apis/discovery.k8s.io/v1/namespaces/" + namespace + "/endpointslices?labelSelector=kubernetes.io/service-name=" + service
	return c.get(path).Get("items").Array()
}

// lookUp resolves SERVICE.NAMESPACE.svc.cluster.local, with or without a pod's name in front. There is no kube-proxy, so every
// Service's name leads straight to its ready pods.
func (c *cluster) lookUp(name string) (addresses []netip.Addr) {
	name, inCluster := strings.CutSuffix(name, ".svc.cluster.local.")
	labels := strings.Split(name, ".")
	if !inCluster || len(labels) < 2 || len(labels) > 3 {
		return nil
	}
	for _, slice := range c.endpointSlices(labels[len(labels)-1], labels[len(labels)-2]) {
		for _, endpoint := range slice.Get("endpoints").Array() {
			if endpoint.Get("conditions.ready").Bool() && (len(labels) == 2 || endpoint.Get("hostname").Str == labels[0]) {
				addresses = append(addresses, netip.MustParseAddr(endpoint.Get("addresses.0").Str))
			}
		}
	}
	return addresses
}

// nameCache keeps the answers for some namespaces, also those that found nothing.
type nameCache struct {
	lifetimes sync.Map // It has a time.Duration by namespace.
	answers   sync.Map // It has the addresses by name.
}

func (c *nameCache) keepAnswers(namespace string, lifetime time.Duration) {
	c.lifetimes.Store(namespace, lifetime)
}

func (c *nameCache) lookUp(name string, source func(string) []netip.Addr) []netip.Addr {
	if kept, found := c.answers.Load(name); found {
		return kept.([]netip.Addr)
	}
	addresses := source(name)
	labels := strings.Split(strings.TrimSuffix(name, ".svc.cluster.local."), ".")
	if lifetime, keeps := c.lifetimes.Load(labels[len(labels)-1]); keeps {
		if _, raced := c.answers.LoadOrStore(name, addresses); !raced {
			time.AfterFunc(lifetime.(time.Duration), func() { c.answers.Delete(name) })
		}
	}
	return addresses
}

// serveDNS plays the cluster's name server. It forwards nothing.
func (c *cluster) serveDNS() {
	conn := must(net.ListenPacket("udp", nameServer))
	go func() {
		for {
			packet := make([]byte, 1500)
			n, from, err := conn.ReadFrom(packet)
			noError(err)
			go func() { _, _ = conn.WriteTo(c.answerDNS(packet[:n]), from) }() // The pod may have gone.
		}
	}()
}

func (c *cluster) answerDNS(packet []byte) []byte {
	var query dnsmessage.Message
	noError(query.Unpack(packet))
	question := query.Questions[0]
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
	if question.Type == dnsmessage.TypeA {
		for _, address := range c.names.lookUp(question.Name.String(), c.lookUp) {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: address.As4()},
			})
		}
		if reply.Answers == nil {
			reply.RCode = dnsmessage.RCodeNameError
		}
	}
	return must(reply.Pack())
}

// dialInside connects as a pod would.
func dialInside(ctx context.Context, network, address string) (net.Conn, error) {
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", nameServer)
	}}
	return (&net.Dialer{Resolver: resolver, Timeout: dialTimeout}).DialContext(ctx, network, address)
}
