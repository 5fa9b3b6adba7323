package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/group"
	"github.com/klamm-mq/klamm/broker/internal/server"
)

const allGroupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
	1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

func (h *Handlers) groupAPIs() []server.API {
	return []server.API{
		serve(0, 6, h.findCoordinator),
		serve(2, 10, h.offsetCommit),
		serve(1, 10, h.offsetFetch),
		serve(0, 9, h.joinGroup),
		serve(0, 4, h.heartbeat),
		serve(0, 5, h.leaveGroup),
		serve(0, 5, h.syncGroup),
		serve(0, 6, h.describeGroups),
		serve(0, 5, h.listGroups),
		serve(0, 6, h.txnOffsetCommit),
		serve(0, 3, h.deleteGroups),
		serve(0, 0, h.offsetDelete),
		serve(0, 1, h.consumerGroupHeartbeat),
		serve(0, 1, h.consumerGroupDescribe),
	}
}

func groupClient(r *server.Request) group.Client {
	return group.Client{ID: r.ClientID, Host: r.ClientHost}
}
