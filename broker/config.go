package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/objectstore"
	"github.com/klamm-mq/klamm/internal/tcp"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The addresses that a broker listens on unless told otherwise.
const (
	DefaultListen = "127.0.0.1:9092"
	DefaultHTTP   = "127.0.0.1:8092"
)

// Config describes one broker. The zero value is a lone broker on the default
// addresses, with its data in ./data and no log output.
//
// The first eight fields are the flags of klamm serve. Where one is set, it wins
// over the settings of the same meaning.
type Config struct {
	// DataDir holds everything that the broker stores.
	DataDir string
	// Listen is the host:port for Kafka clients. Port 0 picks a free one.
	Listen string
	// Advertise is the host:port that clients are told to connect to.
	Advertise string
	// HTTP is the host:port for health checks, metrics and the console, or "off".
	HTTP string
	// Registry is the host:port for the schema registry, which is off unless it is given.
	Registry string
	// NodeID is unique in the cluster. For node 0, set node.id instead.
	NodeID int32
	// Peers lists the first voters, as in "1@a:9093,2@b:9093,3@c:9093".
	Peers string
	// PeerListen is the host:port for other brokers, if not this node's entry in Peers.
	PeerListen string

	// Settings holds settings under Kafka's names. They win over Environ, and
	// Environ wins over File.
	Settings map[string]string
	// Environ is an environment, as from os.Environ, to read settings from.
	Environ []string
	// File is the path of a server.properties.
	File string

	Logger zerolog.Logger

	// Env is for Klamm's own tests, and not part of the supported API.
	Env Env
}

// Env replaces the world outside the broker. A zero field means the real thing.
type Env struct {
	FS         vfs.FS
	Listen     func(addr string) (net.Listener, error)
	Dial       func(ctx context.Context, addr string) (net.Conn, error)
	RaftStores raftstore.Stores
	// ObjectStore takes the place of the one in remote.s3.endpoint.
	ObjectStore objectstore.Store
	// Now is the wall clock, by which records are stamped, deleted and delivered. Timeouts do not use it.
	Now func() time.Time
	// Fatal is told first of an error that ends the broker.
	Fatal func(error)
}

func (e Env) withDefaults() Env {
	if e.FS == nil {
		e.FS = vfs.OS()
	}
	if e.Listen == nil {
		e.Listen = tcp.Listen
	}
	if e.Dial == nil {
		e.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		}
	}
	return e
}

// withImageDefaults fills in the flags that differ in the container image.
func (c Config) withImageDefaults() Config {
	if !config.InImage(c.Environ) {
		return c
	}
	c.HTTP = cmp.Or(c.HTTP, ":8092")
	return c
}

// load merges the flags with the other sources of settings.
func (c Config) load() (*config.Broker, []string, error) {
	flags := make(map[string]string)
	maps.Copy(flags, c.Settings)
	if c.DataDir != "" {
		flags["log.dirs"] = c.DataDir
	}
	if c.NodeID != 0 {
		flags["node.id"] = strconv.Itoa(int(c.NodeID))
	}
	if c.Registry != "" {
		flags["schema.registry.listen"] = c.Registry
	}
	if c.Peers != "" {
		flags["controller.quorum.voters"] = c.Peers
	}

	settings, notes, err := config.Start{Flags: flags, Environ: c.Environ, File: c.File}.Load(context.Background())
	if err != nil {
		return nil, nil, err
	}
	settings.LogDir, err = filepath.Abs(settings.LogDir)
	if err != nil {
		return nil, nil, fmt.Errorf("data directory: %w", err)
	}
	return settings, notes, nil
}

// applyLiveSettings puts in force the settings that clients have given to all brokers and to this one.
func (b *Broker) applyLiveSettings(cluster, node map[string]string) {
	settings, err := b.static.WithDynamic(cluster, node).WithHostsResolved(b.ctx)
	if err != nil {
		b.log.Error().Err(err).Msg("a host has no connection limit of its own until the next change of the broker's settings")
	}
	b.settings.Store(settings)
	b.fetchers.Reconfigure()
}
