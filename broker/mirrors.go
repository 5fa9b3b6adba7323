package broker

import (
	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/loggers"
	"github.com/klamm-mq/klamm/broker/internal/mirror"
	"github.com/klamm-mq/klamm/storage/vfs"
)

func (b *Broker) newMirrors(h *api.Handlers) *mirror.Manager {
	return mirror.New(mirror.Options{
		NodeID: h.NodeID, Clock: b.clock, Config: h.Config, Images: b.images,
		Log:        b.loggers.Logger(loggers.Replication),
		Controller: b.meta, Replicas: h.Replicas, Groups: h.Groups, DialBroker: b.meta.DialBroker, EnforcesACLs: b.authorizer != nil,
		Dial: b.env.Dial, ReadFile: func(path string) ([]byte, error) { return vfs.ReadFile(b.env.FS, path) },
	})
}
