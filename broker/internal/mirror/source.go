package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/internal/clientconfig"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

const (
	// dialTimeout leaves a request the time to try another of the source's brokers.
	dialTimeout = 3 * time.Second
	// askTimeout bounds each request to the source but a fetch.
	askTimeout = 8 * time.Second
	// fetchTimeout bounds a fetch, whose reply may have far to go.
	fetchTimeout = 30 * time.Second
	// minClientAge keeps one dead broker of the source from costing the connections to the others again and again.
	minClientAge = 10 * time.Second
	// maxReplyBytes bounds what a reply can make the broker allocate. It is above the largest batch that Kafka takes by default, 100 MiB,
	// and below the 336 MiB that a TLS alert reads as, which lets kgo tell that the source wants TLS.
	maxReplyBytes = 128 << 20
)

// source is the connection to a mirror's source. It reads the mirror's file whenever it is asked to connect, so a new password
// needs no restart.
type source struct {
	m    *Manager
	name string

	client atomic.Pointer[kgo.Client]
	// troubled is set after a request has failed. The next client reads the key and trust stores again too.
	troubled atomic.Bool

	// connecting has one slot, whose holder may replace the client. It guards what the client was made from, and when.
	connecting chan struct{}
	address    string
	file       []byte
	madeAt     time.Time
}

func newSource(m *Manager, name string) *source {
	return &source{m: m, name: name, connecting: make(chan struct{}, 1)}
}

// path returns where the mirror's file would be, or "" if no directory is set.
func (s *source) path() string {
	if dir := s.m.Config().MirrorSourcesDir; dir != "" {
		return filepath.Join(dir, s.name+".properties")
	}
	return ""
}

// readFile returns the mirror's file, and whether there is one.
func (s *source) readFile() (content []byte, exists bool, err error) {
	if s.path() == "" {
		return nil, false, nil
	}
	content, err = s.m.ReadFile(s.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return content, err == nil, err
}

// connect returns a client for the mirror. A file is never combined with the address in the metadata: whoever may create a mirror
// could otherwise have the file's password sent to a host of their own.
func (s *source) connect(mirror *image.Mirror) (*kgo.Client, error) {
	s.connecting <- struct{}{}
	defer func() { <-s.connecting }()

	file, hasFile, err := s.readFile()
	if err != nil {
		return nil, err
	}
	old := s.client.Load()
	unchanged := old != nil && bytes.Equal(file, s.file) && mirror.Source == s.address
	if unchanged && (!s.troubled.Load() || time.Since(s.madeAt) < minClientAge) {
		return old, nil
	}

	settings, err := s.loadSettings(mirror, hasFile)
	if err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(append(settings.Options(),
		kgo.ClientID("klamm-mirror-"+s.name), kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(fetchTimeout), kgo.BrokerMaxReadBytes(maxReplyBytes),
		// The mirror's own loops retry, and meanwhile show the cause, where kgo would only time out.
		kgo.RequestRetries(3), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	)...)
	if err != nil {
		return nil, err
	}

	s.file, s.address, s.madeAt = file, mirror.Source, time.Now()
	s.client.Store(client)
	s.troubled.Store(false)
	if old != nil {
		old.Close()
	}
	return client, nil
}

func (s *source) loadSettings(mirror *image.Mirror, hasFile bool) (*clientconfig.Config, error) {
	env := clientconfig.Env{ReadFile: s.m.ReadFile, Dial: func(ctx context.Context, addr string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return s.m.Dial(ctx, addr)
	}}
	switch {
	case hasFile:
		settings, err := clientconfig.Load(s.path(), env)
		if err == nil && len(settings.Brokers) == 0 {
			err = fmt.Errorf("%s has no bootstrap.servers", s.path())
		}
		return settings, err
	case mirror.Source != "":
		settings, err := clientconfig.New(map[string]string{"bootstrap.servers": mirror.Source}, env)
		if err == nil && len(settings.Brokers) == 0 {
			err = fmt.Errorf("the source %.100q has no address", mirror.Source)
		}
		return settings, err
	case s.path() == "":
		return nil, fmt.Errorf("the mirror has no source address, and broker %d has no mirror.sources.dir", s.m.NodeID)
	}
	return nil, fmt.Errorf("the mirror has no source address, and broker %d has no file %s", s.m.NodeID, s.path())
}

// failed notes that a request has failed, and returns the error in words for an operator.
func (s *source) failed(err error) error {
	if !errors.Is(err, kgo.ErrClientClosed) {
		s.troubled.Store(true)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the source does not answer")
	}
	return fmt.Errorf("cannot reach the source: %w", err)
}

func (s *source) close() {
	s.connecting <- struct{}{}
	defer func() { <-s.connecting }()
	if client := s.client.Swap(nil); client != nil {
		client.Close()
	}
}
