package rpc

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/protocol/peer"
	"github.com/klamm-mq/klamm/raftmeta/controller"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/raftmeta/internal/notify"
)

func TestSeedsNeedDistinctAndReachableAddresses(t *testing.T) {
	if err := (Seeds{{ID: 1, Addr: "a:1"}, {ID: 2, Addr: "[::1]:2"}}).Validate(); err != nil {
		t.Error(err)
	}
	for want, seeds := range map[string]Seeds{
		"missing port":      {{ID: 1, Addr: "a"}},
		"not a port":        {{ID: 1, Addr: "a:0"}},
		"others can reach":  {{ID: 1, Addr: "0.0.0.0:1"}},
		"duplicate node ID": {{ID: 1, Addr: "a:1"}, {ID: 1, Addr: "b:1"}},
		"same address":      {{ID: 1, Addr: "a:1"}, {ID: 2, Addr: "a:1"}},
	} {
		if err := seeds.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gave %v, want %q", seeds, err, want)
		}
	}
}

func FuzzServerNames(f *testing.F) {
	f.Add(Server{NodeID: 3, DirectoryID: [16]byte{1}}.Name())
	f.Fuzz(func(t *testing.T, text string) {
		server, ok := ParseServer(text)
		if !ok {
			return
		}
		if again, ok := ParseServer(server.Name()); !ok || again != server {
			t.Fatalf("%v comes back as %v", server, again)
		}
	})
}

// Other releases read these messages, so a field that is renamed in Go must keep its name here.
func TestMessagesKeepTheirFieldNames(t *testing.T) {
	for want, message := range map[string]any{
		`{"Broker":{"ID":1,"Epoch":2},"Heartbeat":{"Seed":true,"NowMs":3},"Progress":{"Index":4,"Term":5}}`: &Request{
			Broker: controller.Member{ID: 1, Epoch: 2}, Heartbeat: &Heartbeat{Seed: true, NowMs: 3}, Progress: &Position{4, 5},
		},
		`{"Index":1,"Lease":2,"Clock":{"Right":true,"Wrong":false,"Ahead":3},"StayFenced":true}`: &Response{
			Index: 1, Lease: 2, Clock: &ClockVerdict{Right: true, Ahead: 3}, StayFenced: true, SentAt: time.Now(),
		},
	} {
		var wire bytes.Buffer
		if err := writeMessage(&wire, message); err != nil {
			t.Fatal(err)
		}
		size, body := binary.BigEndian.Uint32(wire.Bytes()), wire.String()[4:]
		if body != want || int(size) != len(want) {
			t.Errorf("sent %d and %s, want %s", size, body, want)
		}
	}
}

func TestResolvePrefersWhatANodeHasShownOverTheFlags(t *testing.T) {
	peers := NewPeers(t.Context(), Config{Seeds: Seeds{{ID: 2, Addr: "seed:1"}}, Images: image.NewFeed(), Changed: &notify.Signal{}})
	server := Server{NodeID: 2}
	expect := func(want string) {
		t.Helper()
		if got := peers.Resolve(server).Addr; got != want {
			t.Fatalf("the address is %q, want %q", got, want)
		}
	}
	expect("seed:1")
	peers.noteClaim(peer.Identity{NodeID: 2, Addr: "claimed:1"})
	expect("claimed:1")
	unpin := peers.Pin(Route{server, "probed:1"}, [16]byte{}, nil)
	expect("probed:1")
	unpin()
	expect("claimed:1")
}
