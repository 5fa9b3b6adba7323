package api

import (
	"sync"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/fetch"
	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/link"
	"github.com/klamm-mq/klamm/broker/internal/loggers"
	"github.com/klamm-mq/klamm/broker/internal/mirror"
	"github.com/klamm-mq/klamm/broker/internal/produce"
	"github.com/klamm-mq/klamm/broker/internal/registry"
	"github.com/klamm-mq/klamm/broker/internal/replica"
	"github.com/klamm-mq/klamm/broker/internal/scan"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/broker/internal/share"
	"github.com/klamm-mq/klamm/broker/internal/tier"
	"github.com/klamm-mq/klamm/broker/internal/traffic"
	"github.com/klamm-mq/klamm/broker/internal/txn"
	"github.com/klamm-mq/klamm/internal/clock"
	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/health"
	"github.com/klamm-mq/klamm/internal/schema"
	"github.com/klamm-mq/klamm/protocol/private"
	"github.com/klamm-mq/klamm/raftmeta"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// Handlers holds what the handlers call. Its fields are set before Table is called, and do not change after that.
type Handlers struct {
	NodeID int32
	Log    zerolog.Logger
	Clock  *clock.Clock
	// Config returns the settings in effect now.
	Config func() *config.Broker
	// Images has the newest image that this broker has acted on, so whatever it names is ready for use.
	Images *image.Feed

	Meta      *raftmeta.Node
	Replicas  *replica.Manager
	Produce   *produce.Pipeline
	Fetches   *fetch.Service
	Scans     *scan.Service
	Groups    *group.Coordinator
	Txns      *txn.Coordinator
	Shares    *share.Manager
	Registry  *registry.Service
	Schemas   *schema.Cache
	Mirrors   *mirror.Manager
	Schedules Schedules
	Envelopes EnvelopeAnswerer

	// Tiers is nil unless tiered storage is on.
	Tiers *tier.Manager

	Traffic *traffic.Recorder
	Loggers *loggers.Levels
	// Audit is nil unless audit.enable is set.
	Audit *audit.Log
	// Server is the one that serves the table, and so is set after Table is called, but before any request.
	Server *server.Server
	// DialBroker connects to another broker's peer port.
	DialBroker link.Dialer

	// MergeSessionKeys takes in what another broker knows of the console's sessions, and returns what this one knows.
	MergeSessionKeys func(private.SessionKeys) private.SessionKeys

	// WasDeleted reports whether a topic of this name is among those that this broker saw deleted last.
	WasDeleted func(topic string) bool
	// Report returns what only this broker knows of its state.
	Report func() *health.Report

	// Authorize is nil if everyone may do everything. If it is set, TopicRules must be set too.
	Authorize  auth.AuthorizeFunc
	TopicRules TopicRules

	// advertised is the list for ApiVersions responses, sorted by key. Table fills it in.
	advertised []kmsg.ApiVersionsResponseApiKey
	// resets bounds the log of offset resets. Table makes it.
	resets *resetBudget
	// spareProduces has pendingProduce values that are free to use. Table makes it.
	spareProduces *sync.Pool
}

// TopicRules adds to Kafka's ACL rules, for topics whose settings make a write to them reach other topics. Each method
// returns nil or the error for the client.
type TopicRules interface {
	// AuthorizeWrite is asked once the caller is known to have Write on the topic itself.
	AuthorizeWrite(caller auth.Caller, topic *image.Topic) error
	// AuthorizeNewSetting is asked for each setting of a topic that is to be created.
	AuthorizeNewSetting(caller auth.Caller, setting, value string) error
	// AuthorizeSettingChange is asked for each setting that is to get a value on the named topic, which img may lack.
	AuthorizeSettingChange(caller auth.Caller, img *image.Image, topic, setting, value string) error
}
