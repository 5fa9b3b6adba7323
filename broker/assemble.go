package broker

import (
	"path/filepath"

	"github.com/klamm-mq/klamm/broker/internal/api"
	"github.com/klamm-mq/klamm/broker/internal/coord"
	"github.com/klamm-mq/klamm/broker/internal/delay"
	"github.com/klamm-mq/klamm/broker/internal/fetch"
	"github.com/klamm-mq/klamm/broker/internal/fetcher"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/loggers"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/scan"
	"github.com/klamm-mq/klamm/broker/internal/schedule"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/broker/internal/watchdog"
	"github.com/klamm-mq/klamm/broker/internal/websession"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/internal/systopic"
	"github.com/klamm-mq/klamm/raftmeta"
	"github.com/klamm-mq/klamm/raftmeta/raftstore"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/delaylog"
)

func (b *Broker) openStore() (err error) {
	b.clock.Doubt() // until the broker is known to be alone, or the others have confirmed the time
	disk := watchdog.New(b.env.FS)
	b.syncTimes = disk.SyncTimes()
	b.running.Go(func() { b.watchDisk(disk) })
	b.store, err = storage.Open(storage.Options{
		FS: disk.FS(), Dir: b.static.LogDir, NodeID: b.static.NodeID, Config: b.settings.Load, Fatal: b.fail,
		Log:             b.loggers.Logger(loggers.Storage),
		Clock:           b.clock,
		NewHold:         delaylog.NewHold,
		ConfirmSettings: b.confirmSettings,
		MaxOpenFiles:    b.fileShares().logs,
		OnFull:          disk.NoRoom,
		OnDamage:        b.notifyReplicas((*replica.Manager).LogDamaged),
		OnLogStart:      b.notifyReplicas((*replica.Manager).LogStartMoved),
	})
	return err
}

// notifyReplicas passes the store's events on. It drops those that come before there are replicas, since a replica reads
// its log's state when it takes the log over.
func (b *Broker) notifyReplicas(tell func(*replica.Manager, *storage.Log)) func(*storage.Log) {
	return func(log *storage.Log) {
		if m := b.replicas.Load(); m != nil {
			tell(m, log)
		}
	}
}

func (b *Broker) openRaft(peerListen string, network Env) (err error) {
	identity := b.store.Identity()
	b.meta, err = raftmeta.Open(raftmeta.Config{
		NodeID: b.static.NodeID, DirectoryID: identity.DirectoryID,
		ClusterID: identity.ClusterID, SetClusterID: b.store.SetClusterID, PreviousBrokerEpoch: b.store.PreviousBrokerEpoch(),
		RaiseFormatLevel: b.store.RaiseFormatLevel,
		Peers:            b.static.ControllerQuorumVoters, PeerListen: peerListen, Secret: b.static.ClusterSecret,
		OtherSecrets: b.otherSecrets(), PeerHost: b.advertisedPeerHost(peerListen),
		Endpoints: b.endpoints(), Rack: b.static.BrokerRack, Settings: b.static, ActedOn: b.images, Usage: b.usage,
		Dir: filepath.Join(b.static.LogDir, raftstore.DirName), Stores: b.env.RaftStores, WithReserve: b.store.WithReserve,
		Listen: network.Listen, Dial: network.Dial, Clock: b.clock, Fatal: b.fail,
		Log: b.loggers.Logger(loggers.Metadata),
	})
	return err
}

// assemble builds the parts that need the broker's epoch.
func (b *Broker) assemble() {
	id := b.static.NodeID
	h := &api.Handlers{
		NodeID: id, Clock: b.clock, Config: b.settings.Load, Images: b.images, Meta: b.meta,
		Log:       b.loggers.Logger(loggers.Requests),
		Authorize: b.authorize, TopicRules: schedule.ACLRules{},
	}
	b.sessionKeys = websession.NewKeyring(b.clock.Now, h.ShareSessionKeys)
	h.Audit, h.MergeSessionKeys = b.audit, b.sessionKeys.Merge
	h.WasDeleted = b.deletedNames.has
	b.fetchers = fetcher.NewPool(fetcher.Options{
		NodeID: id, BrokerEpoch: b.epoch, Config: h.Config, DialBroker: b.meta.DialBroker,
		Log: b.loggers.Logger(loggers.Replication),
	})
	h.Replicas = replica.New(replica.Options{
		NodeID: id, Store: b.store, Config: h.Config, Clock: b.clock,
		Log:     b.loggers.Logger(loggers.Replication),
		Cluster: b.meta, Fetchers: b.fetchers, Extensions: delay.New(b.store, b.clock, b.log),
		Remote: b.bucket.reader, ChangeRemote: b.changeRemote,
	})
	h.Registry = b.newRegistry(h)
	h.Schemas = schema.NewCache(h.Registry)
	h.Fetches = fetch.New(h.Replicas, h.Config)
	h.Scans = scan.New(h.Replicas)
	h.Produce = produce.New(produce.Options{
		NodeID: id, Clock: b.clock, Config: h.Config,
		Log:      b.loggers.Logger(loggers.Requests),
		Replicas: h.Replicas, Images: b.meta.Images(), DialBroker: b.meta.DialBroker, Schemas: h.Schemas,
	})
	h.Txns = txn.New(txn.Options{
		NodeID: id, Clock: b.clock, Config: h.Config,
		Log: b.loggers.Logger(loggers.Transactions),
		Open: func(partition, epoch int32) (coord.Log, error) {
			return h.Replicas.Leader(systopic.Transactions, partition, epoch)
		},
		AllocateProducerIDs: b.meta.AllocateProducerIDs, WriteMarkers: h.Produce.WriteMarkers, DialBroker: b.meta.DialBroker,
		CommitAwaitsMarkers: schedule.CommitAwaitsMarkers,
	})
	h.Groups = group.New(group.Options{
		NodeID: id, Clock: b.clock, Config: h.Config,
		Log: b.loggers.Logger(loggers.Groups),
		Open: func(partition, epoch int32) (group.Log, error) {
			return h.Replicas.Leader(systopic.Offsets, partition, epoch)
		},
		Verify:        h.Txns.Verify,
		ResumeLetters: func(keys []group.ShareKey) { h.Shares.ResumeLetters(keys) },
	})
	h.Shares = share.New(share.Options{
		NodeID: id, Clock: b.clock, Config: h.Config, Images: b.images,
		Log:      b.loggers.Logger(loggers.Groups),
		Replicas: h.Replicas, Groups: h.Groups, DialBroker: b.meta.DialBroker, CatchUp: b.meta.CatchUp,
		Appender: h.Produce, CreateDeadLetterTopic: h.CreateDeadLetterTopic, MayCopy: h.MayCopy,
	})
	b.schedules = schedule.New(schedule.Options{
		NodeID: id, Clock: b.clock, Config: h.Config, Appender: h.Produce, DialBroker: b.meta.DialBroker,
		Log:    b.loggers.Logger(loggers.Schedules),
		Images: b.images, LeaseValid: b.meta.LeaseValid, Behind: b.meta.Behind,
		Open: func(topic string, partition, epoch int32) (schedule.Log, error) {
			return delay.OpenScheduleLog(h.Replicas, topic, partition, epoch)
		},
	})
	h.Produce.SetHooks(produce.Hooks{Transactions: h.Txns, Groups: h.Groups, Validator: b.schedules, Targets: b.schedules})
	h.Mirrors = b.newMirrors(h)
	h.Schedules = b.schedules
	h.Envelopes = b.schedules
	h.Report = b.report
	h.Traffic, h.Loggers, h.DialBroker = b.newRecorder(h), b.loggers, b.meta.DialBroker
	b.startTiering(h)
	b.handlers = h
	b.replicas.Store(h.Replicas)
	b.server = server.New(server.Options{
		APIs: h.Table(), MaxRequestBytes: b.static.SocketRequestMaxBytes,
		Log:           b.loggers.Logger(loggers.Network),
		Audit:         b.audit,
		RequestMemory: b.requestMemory(), HeldMemory: b.requestMemory(), IdleTimeout: b.static.ConnectionsMaxIdle,
		ConnectionLimits: b.connectionLimits(), Recorder: h.Traffic,
		QuotaWindow: server.QuotaWindow{Num: b.static.QuotaWindowNum, Size: b.static.QuotaWindowSize},
	})
	h.Server = b.server
	b.running.Go(func() { h.Traffic.Run(b.ctx) })
}
