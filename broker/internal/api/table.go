package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

// rows lists every API with its lowest and highest version, its handler, its guard and its options.
func (h *Handlers) rows() []row {
	return slices.Concat(h.dataRows(), h.adminRows(), h.coordinatorRows(), h.securityRows(), h.privateRows())
}

func (h *Handlers) dataRows() []row {
	return []row{
		// Connections.
		serveInline(0, 5, h.apiVersions, openToAll, servedWhileBehind),
		serveInline(0, 1, h.saslHandshake, openToAll),
		serveInline(0, 2, h.saslAuthenticate, openToAll),

		// Records.
		serveInline(3, 13, h.produce, caller.guardProduce),
		serveInline(4, 18, h.fetch, caller.guardFetch),
		serve(1, 11, h.listOffsets, caller.guardListOffsets),
		serve(2, 4, h.offsetForLeaderEpoch, caller.guardOffsetForLeaderEpoch),
		serve(0, 2, h.deleteRecords, caller.guardDeleteRecords, deletesData, logs(logDeleteRecords)),
		serve(0, 0, h.describeProducers, caller.guardDescribeProducers),
		serve(1, 5, h.describeLogDirs, caller.guardDescribeLogDirs),
		serve(1, 2, h.alterReplicaLogDirs, caller.guardAlterReplicaLogDirs),

		// Between brokers.
		serveToPeers(0, 0, h.envelope),
		serveToPeers(0, 0, h.registry),
		serveToPeers(0, 0, h.writeShareGroupState),
	}
}

func (h *Handlers) adminRows() []row {
	return []row{
		// Topics and settings.
		serve(0, 13, h.metadata, caller.guardMetadata),
		serve(0, 0, h.describeTopicPartitions, caller.guardDescribeTopicPartitions),
		serve(0, 7, h.createTopics, caller.guardCreateTopics, changesMetadata, logs(logCreateTopics)),
		serve(0, 6, h.deleteTopics, caller.guardDeleteTopics, changesMetadata, logs(logDeleteTopics)),
		serve(0, 3, h.createPartitions, caller.guardCreatePartitions, changesMetadata, logs(logCreatePartitions)),
		serve(1, 4, h.describeConfigs, caller.guardDescribeConfigs),
		serve(0, 2, h.alterConfigs, caller.guardAlterConfigs, changesMetadata, logs(logAlterConfigs)),
		serve(0, 1, h.incrementalAlterConfigs, caller.guardIncrementalAlterConfigs, changesMetadata, logs(logIncrementalAlterConfigs)),
		serve(0, 1, h.listConfigResources, caller.guardListConfigResources),

		// The cluster.
		serve(0, 2, h.describeCluster, caller.guardDescribeCluster),
		serve(0, 2, h.describeQuorum, caller.guardDescribeQuorum),
		serve(0, 2, h.electLeaders, caller.guardElectLeaders, changesMetadata, logs(logElectLeaders)),
		serve(0, 1, h.alterReassignments, caller.guardAlterReassignments, changesMetadata, logs(logAlterReassignments)),
		serve(0, 0, h.listReassignments, caller.guardListReassignments),
		serve(0, 0, h.unregisterBroker, caller.guardUnregisterBroker, changesMetadata, logs(logUnregisterBroker)),
		serve(0, 2, h.updateFeatures, caller.guardUpdateFeatures, changesMetadata, logs(logUpdateFeatures)),
	}
}

func (h *Handlers) coordinatorRows() []row {
	return []row{
		// Classic and consumer groups.
		serve(0, 6, h.findCoordinator, caller.guardFindCoordinator),
		serve(0, 9, h.joinGroup, caller.guardJoinGroup),
		serve(0, 5, h.syncGroup, caller.guardSyncGroup),
		serve(0, 4, h.heartbeat, caller.guardHeartbeat),
		serve(0, 5, h.leaveGroup, caller.guardLeaveGroup, logs(logLeaveGroup)),
		serve(0, 1, h.consumerGroupHeartbeat, caller.guardConsumerGroupHeartbeat),
		serve(0, 1, h.consumerGroupDescribe, caller.guardConsumerGroupDescribe),
		serve(0, 6, h.describeGroups, caller.guardDescribeGroups),
		serve(0, 5, h.listGroups, caller.guardListGroups),
		serve(0, 3, h.deleteGroups, caller.guardDeleteGroups, deletesData, logs(logDeleteGroups)),
		serve(2, 10, h.offsetCommit, caller.guardOffsetCommit),
		serve(1, 10, h.offsetFetch, caller.guardOffsetFetch),
		serve(0, 0, h.offsetDelete, caller.guardOffsetDelete, deletesData, logs(logOffsetDelete)),

		// Share groups.
		serve(1, 1, h.shareGroupHeartbeat, caller.guardShareGroupHeartbeat),
		serve(1, 1, h.shareGroupDescribe, caller.guardShareGroupDescribe),
		serve(1, 2, h.shareFetch, caller.guardShareFetch),
		serve(1, 2, h.shareAcknowledge, caller.guardShareAcknowledge),
		serve(0, 1, h.describeShareOffsets, caller.guardDescribeShareOffsets),
		serve(0, 0, h.alterShareOffsets, caller.guardAlterShareOffsets, deletesData, logs(logAlterShareOffsets)),
		serve(0, 0, h.deleteShareOffsets, caller.guardDeleteShareOffsets, deletesData, logs(logDeleteShareOffsets)),

		// Transactions.
		serve(0, 5, h.initProducerID, caller.guardInitProducerID),
		serve(0, 5, h.addPartitionsToTxn, caller.guardAddPartitionsToTxn),
		serve(0, 4, h.addOffsetsToTxn, caller.guardAddOffsetsToTxn),
		serve(0, 6, h.txnOffsetCommit, caller.guardTxnOffsetCommit),
		serve(0, 5, h.endTxn, caller.guardEndTxn),
		serve(1, 2, h.writeTxnMarkers, caller.guardWriteTxnMarkers, logs(logWriteTxnMarkers)),
		serve(0, 0, h.describeTransactions, caller.guardDescribeTransactions),
		serve(0, 2, h.listTransactions, caller.guardListTransactions),
	}
}

func (h *Handlers) securityRows() []row {
	return []row{
		// ACLs, users and quotas.
		serve(1, 3, h.describeACLs, caller.guardDescribeACLs),
		serve(1, 3, h.createACLs, caller.guardCreateACLs, changesMetadata, logs(logCreateACLs)),
		serve(1, 3, h.deleteACLs, caller.guardDeleteACLs, changesMetadata, logs(logDeleteACLs)),
		serve(0, 0, h.describeCredentials, caller.guardDescribeCredentials),
		serve(0, 0, h.alterCredentials, caller.guardAlterCredentials, changesMetadata, logs(logAlterCredentials)),
		serve(0, 1, h.describeClientQuotas, caller.guardDescribeClientQuotas),
		serve(0, 1, h.alterClientQuotas, caller.guardAlterClientQuotas, changesMetadata, logs(logAlterClientQuotas)),

		// Delegation tokens, which are always refused.
		serve(1, 3, h.createToken, caller.guardCreateToken),
		serve(1, 2, h.renewToken, openToAll),
		serve(1, 2, h.expireToken, openToAll),
		serve(1, 3, h.describeTokens, openToAll),
	}
}

// privateRows lists Klamm's own APIs, which package private defines.
func (h *Handlers) privateRows() []row {
	return []row{
		// Records.
		servePrivate(h.search, caller.guardSearch, auditedAs(audit.Consume)),

		// Clients and traffic.
		servePrivate(h.top, caller.guardTop, auditedAs(audit.Describe)),
		servePrivate(h.listConnections, caller.guardListConnections),
		servePrivate(h.closeConnections, caller.guardCloseConnections, deletesData, logs(logCloseConnections)),
		servePrivate(h.history, caller.guardHistory, auditedAs(audit.Describe)),

		// The console's sessions.
		servePrivate(h.exchangeSessionKeys, openToAll, peersOnly),

		// Tiered storage.
		servePrivate(h.describeTiering, caller.guardDescribeTiering),
		servePrivate(h.restoreTopic, caller.guardRestoreTopic, changesMetadata, logs(logRestoreTopic)),
		servePrivate(h.claimBucket, caller.guardClaimBucket, changesMetadata, logs(logClaimBucket)),

		// Mirrors.
		servePrivate(h.alterMirror, caller.guardAlterMirror, changesMetadata, logs(logAlterMirror)),
		servePrivate(h.describeMirrors, caller.guardDescribeMirrors),

		// Balancing.
		servePrivate(h.describeBalance, caller.guardDescribeBalance),
		servePrivate(h.alterBalance, caller.guardAlterBalance, changesMetadata, logs(logAlterBalance)),

		// Share groups.
		servePrivate(h.describeShareLetters, caller.guardDescribeShareLetters),
		servePrivate(h.describeShareLocks, caller.guardDescribeShareLocks),

		// Schedules.
		servePrivate(h.describeSchedules, caller.guardDescribeSchedules),
		servePrivate(h.listTimers, caller.guardListTimers),
		servePrivate(h.traceTimers, caller.guardTraceTimers, auditedAs(audit.Describe)),
	}
}

// Table returns every API that the broker serves, sorted by key. It is called once, before any request is served. To list
// the APIs without serving them, call it on a zero Handlers.
func (h *Handlers) Table() []server.API {
	rows := h.rows()
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.Key, b.Key) })

	var table []server.API
	h.advertised = nil
	h.resets, h.spareProduces = new(resetBudget), new(sync.Pool)
	for i, api := range rows {
		if i > 0 && rows[i-1].Key == api.Key {
			panic(fmt.Sprintf("api: %s is in the table twice", api.Name()))
		}
		if !api.PeerOnly {
			h.advertised = append(h.advertised, api.Advertised())
		}
		api.Handle = h.wrapHandler(api)
		table = append(table, api.API)
	}
	return table
}

// wrapHandler adds the steps that all APIs share. A request passes them from the last to the first.
func (h *Handlers) wrapHandler(api row) server.Handler {
	handle := api.Handle
	if !api.Inline {
		handle = withRepeatLimit(api.Name(), handle)
	}
	if api.logChanges != nil {
		handle = h.withChangeLog(api.logChanges, handle)
	}
	if h.isAudited(api) {
		handle = h.withAudit(api, handle)
	}
	if h.Authorize != nil {
		handle = h.withGuard(api.guard, handle)
	}
	if h.isAudited(api) {
		handle = h.withAuditAdmission(api, handle)
	}
	if api.withCatchUp != nil {
		handle = api.withCatchUp(h, handle)
	}
	if !api.servedWhileBehind {
		handle = h.withWaitWhileBehind(handle)
	}
	return handle
}

// row is an API with its bare handler, and with what wrapHandler needs to know of it.
type row struct {
	server.API
	guard guard[kmsg.Request]

	// Options set the remaining fields.
	logChanges        func(changeLog, kmsg.Request, kmsg.Response)
	withCatchUp       func(*Handlers, server.Handler) server.Handler
	servedWhileBehind bool
	auditType         audit.Type
}

// option changes how a row is served.
type option func(*row)

// changesMetadata is for an API that the controller decides. Its guard then sees every ACL change committed so far.
func changesMetadata(api *row) { api.withCatchUp = (*Handlers).withControllerCatchUp }

// deletesData is like changesMetadata, for an API that must also work while the cluster has no controller.
func deletesData(api *row) { api.withCatchUp = (*Handlers).withCatchUpWhileLive }

// servedWhileBehind is for an API that must not wait for this broker's metadata. A client that got no answer to
// ApiVersions would take the broker for an old one.
func servedWhileBehind(api *row) { api.servedWhileBehind = true }

// peersOnly is for a private API that exists only on the peer port.
func peersOnly(api *row) { api.PeerOnly = true }

// logs is for an API whose changes an operator should find in the log. The handler must not return a Pending.
func logs[Request kmsg.Request, Response kmsg.Response](log func(changeLog, Request, Response)) option {
	return func(api *row) {
		api.logChanges = func(changes changeLog, req kmsg.Request, resp kmsg.Response) {
			log(changes, req.(Request), resp.(Response))
		}
	}
}

// blockingHandler answers a request, and may block to do so. Its context ends on a disconnect, and the request's bytes stay
// valid until it returns. A nil response closes the connection.
type blockingHandler[R kmsg.Request] func(context.Context, *server.Request, R) kmsg.Response

// inlineHandler runs on the connection's reader, and so returns a server.Pending for any long wait.
type inlineHandler[R kmsg.Request] func(context.Context, *server.Request, R) server.Reply

// serve makes the row of an ordinary API. The handler's request type gives the API's key.
func serve[R kmsg.Request](minVersion, maxVersion int16, handle blockingHandler[R], check guard[R], options ...option) row {
	api := serveInline(minVersion, maxVersion, func(ctx context.Context, r *server.Request, req R) server.Reply {
		resp := handle(ctx, r, req)
		return server.Reply{Response: resp, Close: resp == nil}
	}, check, options...)
	api.Inline = false
	return api
}

// serveInline makes the row of an API that is on the hot path or changes the state of its connection.
func serveInline[R kmsg.Request](minVersion, maxVersion int16, handle inlineHandler[R], check guard[R], options ...option) row {
	// Key works on a nil pointer.
	var kind R
	api := row{
		API: server.API{
			Key: kind.Key(), MinVersion: minVersion, MaxVersion: maxVersion, Inline: true,
			Handle: func(ctx context.Context, r *server.Request) server.Reply { return handle(ctx, r, r.Body.(R)) },
		},
		guard: func(c caller, req kmsg.Request) verdict { return check(c, req.(R)) },

		auditType: auditTypeByKey(kind.Key()),
	}
	for _, apply := range options {
		apply(&api)
	}
	return api
}

// serveToPeers makes the row of an API that exists only on the peer port, and so needs no guard.
func serveToPeers[R kmsg.Request](minVersion, maxVersion int16, handle blockingHandler[R]) row {
	api := serve(minVersion, maxVersion, handle, openToAll)
	api.PeerOnly = true
	return api
}
