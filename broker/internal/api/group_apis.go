package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

const allGroupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
	1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

func (h *Handlers) groupAPIs() []row {
	return []row{
		serve(0, 6, h.findCoordinator, mayFindCoordinator),
		serve(2, 10, h.offsetCommit, mayOffsetCommit),
		serve(1, 10, h.offsetFetch, mayOffsetFetch),
		serve(0, 9, h.joinGroup, mayJoinGroup),
		serve(0, 4, h.heartbeat, mayHeartbeat),
		serve(0, 5, h.leaveGroup, mayLeaveGroup),
		serve(0, 5, h.syncGroup, maySyncGroup),
		serve(0, 6, h.describeGroups, mayDescribeGroups),
		serve(0, 5, h.listGroups, mayListGroups),
		serve(0, 6, h.txnOffsetCommit, mayTxnOffsetCommit),
		serve(0, 3, h.deleteGroups, mayDeleteGroups),
		serve(0, 0, h.offsetDelete, mayOffsetDelete),
		serve(0, 1, h.consumerGroupHeartbeat, mayConsumerGroupHeartbeat),
		serve(0, 1, h.consumerGroupDescribe, mayConsumerGroupDescribe),
	}
}

func groupClient(r *server.Request) group.Client {
	return group.Client{ID: r.ClientID, Host: r.ClientHost}
}
