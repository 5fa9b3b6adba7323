package cli

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var errSilent = errors.New("it does not answer")

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// silentBrokers are the addresses of brokers that neither answer nor refuse, as a frozen process or a lost host does.
type silentBrokers struct{ addresses sync.Map }

// guard makes a dial of a silent broker fail at once, as that of a dead one does, so that kgo turns to the next broker.
func (b *silentBrokers) guard(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if _, silent := b.addresses.Load(addr); silent {
			return nil, &net.OpError{Op: "dial", Net: network, Err: errSilent}
		}
		return dial(ctx, network, addr)
	}
}

// shunSilentBrokers gives all brokers a sixth of --timeout to answer, and has the session avoid those that stay silent. kgo sends
// most requests to any broker, so each request could otherwise wait for each silent one in turn, until no time was left.
func (s *session) shunSilentBrokers(ctx context.Context) {
	patience := max(s.config.timeout/6, time.Second)

	// kgo's handshake heeds no context, and holds up all later requests to its broker. So these go through a client of their own.
	// A failure here shuns nobody, and the command's own requests then report it.
	prober, err := s.newClient(kgo.RequestTimeoutOverhead(patience))
	if err != nil {
		return
	}
	defer prober.Close()
	brokers, _ := kadm.NewClient(prober).ListBrokers(ctx)
	if len(brokers) < 2 {
		return // There is no other broker to turn to.
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var requests sync.WaitGroup
	for _, b := range brokers {
		requests.Go(func() {
			_, err := prober.Broker(int(b.NodeID)).Request(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
			if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
				s.silent.addresses.Store(address(b.Host, b.Port), struct{}{})
			}
		})
	}
	requests.Wait()
}
