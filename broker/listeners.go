package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const defaultListenerName = "PLAINTEXT"

// listener is a bound client port and the address that clients are given for it.
type listener struct {
	net.Listener
	endpoint image.Endpoint
	// authenticates is set if every client must say who it is.
	authenticates bool
	realm         *auth.Realm // nil without SASL
	tls           *auth.TLS   // nil without TLS
	clientAuth    string      // ssl.client.auth as it applies to this listener
}

// bindClients opens the client ports.
func (b *Broker) bindClients(c Config) error {
	b.network = inspectNetwork(config.InImage(c.Environ))
	wanted, err := b.clientListeners(c.Listen)
	if err != nil {
		return err
	}
	advertised, err := b.advertisedListeners(c.Advertise, wanted)
	if err != nil {
		return err
	}

	for _, l := range wanted {
		bound, err := b.bind(l.Addr(), "--listen")
		if err != nil {
			return err
		}
		// The port is listed before anything else can fail, so that Close closes it.
		b.listeners = append(b.listeners, listener{Listener: bound, endpoint: b.endpoint(l, bound.Addr(), advertised)})
		if err := b.secureListener(&b.listeners[len(b.listeners)-1]); err != nil {
			return err
		}
	}
	return nil
}

// clientListeners returns the one listener of the flag --listen, or else those in the settings, or else the default.
func (b *Broker) clientListeners(flag string) ([]config.Listener, error) {
	configured := slices.DeleteFunc(slices.Clone(b.static.Listeners), b.isControllerListener)
	if flag == "" && len(configured) > 0 {
		return configured, nil
	}

	only, err := parseListener("--listen", cmp.Or(flag, DefaultListen))
	if err != nil {
		return nil, err
	}
	if len(configured) > 0 {
		// The name carries a listener's TLS and SASL settings, which a new address must not drop.
		only.Name = configured[0].Name
	}
	return []config.Listener{only}, nil
}

// advertisedListeners returns the addresses to give to clients. The flag --advertise wins for the first listener.
func (b *Broker) advertisedListeners(flag string, listeners []config.Listener) ([]config.Listener, error) {
	advertised := slices.DeleteFunc(slices.Clone(b.static.AdvertisedListeners), b.isControllerListener)
	if flag != "" {
		first, err := parseListener("--advertise", flag)
		if err != nil {
			return nil, err
		}
		if first.Port == 0 || isWildcard(first.Host) {
			return nil, fmt.Errorf("--advertise %q: clients cannot connect to that; give a host name and a port", flag)
		}
		first.Name = listeners[0].Name
		advertised = slices.Insert(advertised, 0, first)
	}

	for _, entry := range advertised {
		if !slices.ContainsFunc(listeners, func(l config.Listener) bool { return l.Name == entry.Name }) {
			return nil, fmt.Errorf("advertised.listeners names %s, which is not one of the listeners", entry.Name)
		}
	}
	return advertised, nil
}

func (b *Broker) isControllerListener(l config.Listener) bool {
	return slices.Contains(b.static.ControllerListenerNames, l.Name)
}

func parseListener(flag, addr string) (config.Listener, error) {
	host, portText, err := net.SplitHostPort(addr)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return config.Listener{}, fmt.Errorf("%s %q: want HOST:PORT, such as %s", flag, addr, DefaultListen)
	}
	return config.Listener{Name: defaultListenerName, Host: host, Port: int32(port)}, nil
}

func (b *Broker) bind(addr, flag string) (net.Listener, error) {
	l, err := b.env.Listen(addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use: stop what listens there, or pick another address with %s", addr, flag)
	}
	return l, err
}

// endpoint works out the address that clients are given for l.
func (b *Broker) endpoint(l config.Listener, bound net.Addr, advertised []config.Listener) image.Endpoint {
	if i := slices.IndexFunc(advertised, func(a config.Listener) bool { return a.Name == l.Name }); i >= 0 {
		l.Host, l.Port = advertised[i].Host, cmp.Or(advertised[i].Port, l.Port)
	}
	actual, err := parseListener("", bound.String())
	if err == nil && l.Port == 0 {
		l.Port = actual.Port
	}
	if isWildcard(l.Host) {
		l.Host = b.ownHost()
	}
	return image.Endpoint{Listener: l.Name, Host: l.Host, Port: l.Port}
}

// ownHost names a broker that listens on every interface. A lone one needs no
// name: it gives each client the address that the client reached.
func (b *Broker) ownHost() string {
	voters := len(b.static.ControllerQuorumVoters)
	host, _, err := net.SplitHostPort(b.ownVoterAddr())
	if voters == 0 || voters == 1 && isLoopback(host) {
		return ""
	}
	if err == nil {
		return host
	}
	// If there is no name, clients get the address that they reached.
	host, _ = os.Hostname()
	return host
}

func isWildcard(host string) bool {
	return host == "" || net.ParseIP(host).IsUnspecified()
}

// peerListen returns the peer port's address, or "" for a lone broker.
func (b *Broker) peerListen(c Config) (string, error) {
	i := slices.IndexFunc(b.static.Listeners, b.isControllerListener)
	if i >= 0 && len(b.static.ControllerQuorumVoters) > 0 {
		return cmp.Or(c.PeerListen, b.static.Listeners[i].Addr()), nil
	}
	addr := cmp.Or(c.PeerListen, b.ownVoterAddr())
	if addr == "" {
		return "", nil
	}
	_, err := parseListener("--peer-listen", addr)
	return addr, err
}

// advertisedPeerHost returns the host that advertised.listeners gives to a peer port on every interface, or "". Without one, the
// other brokers dial the IP address that they see, which a certificate for the broker's name does not cover.
func (b *Broker) advertisedPeerHost(peerListen string) string {
	bound, err := parseListener("--peer-listen", peerListen)
	i := slices.IndexFunc(b.static.AdvertisedListeners, b.isControllerListener)
	if err != nil || i < 0 || !isWildcard(bound.Host) {
		return ""
	}
	// The others dial the bound port. A host that is advertised with another one forwards that port, and not this one.
	advertised := b.static.AdvertisedListeners[i]
	if isLoopback(advertised.Host) || cmp.Or(advertised.Port, bound.Port) != bound.Port {
		return ""
	}
	return advertised.Host
}

func (b *Broker) ownVoterAddr() string {
	for _, v := range b.static.ControllerQuorumVoters {
		if v.ID == b.static.NodeID {
			return v.Addr
		}
	}
	return ""
}

func isLoopback(host string) bool {
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

func (b *Broker) endpoints() (endpoints []image.Endpoint) {
	for _, l := range b.listeners {
		endpoints = append(endpoints, l.endpoint)
	}
	return endpoints
}

// connectAddr is where a client of l connects.
func (l listener) connectAddr() string {
	return net.JoinHostPort(cmp.Or(l.endpoint.Host, "localhost"), strconv.Itoa(int(l.endpoint.Port)))
}
