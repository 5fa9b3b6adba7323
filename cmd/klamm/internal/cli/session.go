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
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/retry"
)

// pollInterval is the time between two looks at something that a command waits for.
const pollInterval = 100 * time.Millisecond

// session is a command's connection to the cluster.
type session struct {
	*app
	config        connectionFlags // Unlike app.connection, it has the brokers, TLS, user and mechanism that are in force.
	clientOptions []kgo.Opt
	client        *kgo.Client
	admin         *kadm.Client
	silent        silentBrokers

	// lastDialError is the last failure to connect to an address that a broker advertises. kgo retries such failures until the
	// deadline, and the command would then have only a timeout to report.
	lastDialError atomic.Pointer[error]
}

// connect returns once a broker has answered, so that a wrong address or password fails at once. The caller closes the client.
func (a *app) connect(ctx context.Context) (s *session, err error) {
	s = &session{app: a}
	if err := s.configure(); err != nil {
		return nil, err
	}
	s.client, err = s.newClient()
	if err != nil {
		return nil, fmt.Errorf("--brokers %q: %w", s.config.brokers, err)
	}
	s.admin = kadm.NewClient(s.client)

	if err := s.awaitBroker(ctx); err != nil {
		s.client.Close()
		return nil, s.explainConnect(err)
	}
	return s, nil
}

// awaitBroker tries once, and then again for as long as --wait allows.
func (s *session) awaitBroker(ctx context.Context) error {
	deadline := time.Now().Add(s.config.wait)
	for {
		pingCtx, cancel := s.withTimeout(ctx)
		err := s.client.Ping(pingCtx)
		cancel()
		if err == nil || isRejection(err) || time.Now().After(deadline) {
			return err
		}
		if !retry.Sleep(ctx, nil, pollInterval) {
			return err
		}
	}
}

// untilCoordinatorFound repeats a request for a group's or a transaction's coordinator while that cannot be found. kgo looks a
// coordinator up only once, and at any broker, which may be one in --brokers that is down. Nor does it wait out a failover, or
// Kafka's creation of __consumer_offsets at the first look-up.
func untilCoordinatorFound(ctx context.Context, request func() error) error {
	for {
		err := request()
		netErr, isNetErr := errors.AsType[*net.OpError](err)
		// A broker that has just returned may be named as the coordinator before kgo knows its address.
		unreached := isNetErr && netErr.Op == "dial" || kgo.IsRetryableBrokerErr(err)
		mayPass := unreached || errors.Is(err, kerr.CoordinatorNotAvailable)
		if !mayPass || !retry.Sleep(ctx, nil, pollInterval) {
			return err
		}
	}
}

// newClient makes a client with the session's addresses and credentials. Producers and consumers need one of their own, because
// kgo takes their settings only when a client is made.
func (s *session) newClient(more ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(s.clientOptions, []kgo.Opt{kgo.WithHooks(s)}, more)...)
}

// OnBrokerConnect implements kgo.HookBrokerConnect, and sets lastDialError. kgo calls it on goroutines of its own.
func (s *session) OnBrokerConnect(b kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	isSeed := b.NodeID < 0
	if err == nil || isSeed || errors.Is(err, context.Canceled) {
		return
	}
	err = fmt.Errorf("broker %d cannot be reached at %s, the address that it gives to clients (%w); "+
		"if it is running, check its --advertise", b.NodeID, address(b.Host, b.Port), err)
	s.lastDialError.Store(&err)
}

func address(host string, port int32) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// withTimeout bounds one exchange with the cluster by --timeout.
func (s *session) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.config.timeout)
}
