package broker

import (
	"bytes"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

func TestAddressGivenToEachClient(t *testing.T) {
	own := []netip.Prefix{netip.MustParsePrefix("172.17.0.2/16")}
	machine := localNetwork{own: own}
	container := localNetwork{own: own, container: true}
	hidden := localNetwork{own: own, container: true, hidden: true}
	for _, c := range []struct {
		where                   localNetwork
		advertised, from, local string
		warnings                int
	}{
		{container, "", "172.17.0.1", "172.17.0.2", 0},
		{hidden, "", "172.17.0.1", "127.0.0.1", 0},
		{hidden, "", "192.168.65.1", "127.0.0.1", 0},
		{hidden, "", "172.17.0.3", "172.17.0.2", 0},
		{container, "localhost", "172.17.0.1", "172.17.0.2", 0},
		{container, "localhost", "172.17.0.3", "172.17.0.2", 1},
		{container, "kafka", "172.17.0.3", "172.17.0.2", 0},
		{machine, "127.0.0.1", "10.0.0.7", "172.17.0.2", 1},
		{machine, "127.0.0.1", "172.17.0.2", "172.17.0.2", 0},
	} {
		var log bytes.Buffer
		b := &Broker{network: c.where, log: zerolog.New(&log)}
		greet := b.onAccept(listener{endpoint: image.Endpoint{Host: c.advertised, Port: 9092}})
		s := &server.Session{
			LocalAddr: &net.TCPAddr{IP: net.ParseIP("172.17.0.2"), Port: 9092}, RemoteAddr: &net.TCPAddr{IP: net.ParseIP(c.from)},
		}
		greet(s)
		greet(s)
		if s.LocalAddr.String() != c.local+":9092" || strings.Count(log.String(), "advertised.listeners") != c.warnings {
			t.Errorf("%+v: got %s and the log %q", c, s.LocalAddr, &log)
		}
	}
}

func TestEnginesThatHideContainers(t *testing.T) {
	const rootful, rootless = "0 0 4294967295\n", "0 1000 1\n1 100000 65536\n"
	for given, want := range map[[2]string]bool{
		{"6.1.0-18-amd64", rootful}: false, {"", ""}: false, {"6.1.0-18-amd64", rootless}: true,
		{"6.10.14-linuxkit", rootful}: true, {"5.15.167.4-microsoft-standard-WSL2", rootful}: true,
	} {
		if got := hidesContainers(given[0], given[1]); got != want {
			t.Errorf("%q: got %v", given, got)
		}
	}
}
