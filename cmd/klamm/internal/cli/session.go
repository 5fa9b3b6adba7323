package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// session is a command's connection to the cluster.
type session struct {
	*app
	settled connection
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
	// unreachable is the last failure to connect to an address that a broker advertises.
	unreachable atomic.Pointer[error]
}

// connect returns once a broker has answered, so that a wrong address or password fails at once.
func (a *app) connect(ctx context.Context) (s *session, err error) {
	s = &session{app: a, settled: a.connection.withVariables(a.Getenv)}
	if s.options, err = s.settled.options(); err != nil {
		return nil, err
	}
	if s.client, err = s.newClient(); err != nil {
		return nil, fmt.Errorf("--brokers %q: %w", s.settled.brokers, err)
	}
	s.admin = kadm.NewClient(s.client)
	for deadline := time.Now().Add(s.settled.wait); ; {
		step, cancel := s.step(ctx)
		err := s.client.Ping(step)
		cancel()
		if err == nil {
			return s, nil
		}
		if refused(err) || time.Now().After(deadline) || pause(ctx) != nil {
			s.client.Close()
			return nil, s.explainConnect(err)
		}
	}
}

func (s *session) newClient(more ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(s.options, []kgo.Opt{kgo.WithHooks(s)}, more)...)
}

// OnBrokerConnect is kgo's hook.
func (s *session) OnBrokerConnect(b kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err != nil && b.NodeID >= 0 && !errors.Is(err, context.Canceled) {
		err = fmt.Errorf("broker %d cannot be reached at %s, the address that it gives to clients (%w); if it is running, check its --advertise",
			b.NodeID, address(b.Host, b.Port), err)
		s.unreachable.Store(&err)
	}
}

func address(host string, port int32) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// step bounds one exchange with the cluster.
func (s *session) step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.settled.timeout)
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(pollInterval):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
