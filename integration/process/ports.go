package process

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// Ports come from below the ephemeral range, so no outgoing connection takes one while its node is down.
const (
	firstPort = 20000
	portCount = 12000
)

const loopback = "127.0.0.1"

// Port is a free TCP address. Until Release, no other user of this package gets it,
// in any process: the UDP port of the same number is held as a lock.
type Port struct {
	Addr string
	lock net.PacketConn
}

// ReservePort picks a Port on loopback.
func ReservePort() (*Port, error) { return reservePortOn(loopback) }

func reservePortOn(host string) (*Port, error) {
	var err error
	for range 100 {
		var p *Port
		p, err = reserve(net.JoinHostPort(host, fmt.Sprint(firstPort+rand.IntN(portCount))))
		if err == nil {
			return p, nil
		}
	}
	return nil, fmt.Errorf("find a free port: %w", err)
}

// reserve takes the lock, and then checks that no other program listens on the TCP port.
func reserve(addr string) (*Port, error) {
	lock, err := net.ListenPacket("udp", addr)
	if err != nil {
		return nil, err
	}
	p := &Port{Addr: addr, lock: lock}
	l, err := net.Listen("tcp", addr)
	if err == nil {
		err = l.Close()
	}
	if err != nil {
		p.Release()
		return nil, err
	}
	return p, nil
}

// Release lets others have the port.
func (p *Port) Release() { _ = p.lock.Close() }
