package api

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/broker/internal/server"
	"github.com/klamm-mq/klamm/raftmeta/controller"
)

// alterClientQuotas serves AlterClientQuotas (KIP-546).
func (h *Handlers) alterClientQuotas(ctx context.Context, _ *server.Request, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	return forwardOrFail(ctx, h, req, failAlterClientQuotas)
}

// guardAlterClientQuotas requires AlterConfigs on the cluster.
func (c caller) guardAlterClientQuotas(req *kmsg.AlterClientQuotasRequest) verdict {
	return refuseIf(c.checkCluster(auth.AlterConfigs), req, failAlterClientQuotas)
}

func failAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, err error) kmsg.Response {
	return &kmsg.AlterClientQuotasResponse{Version: req.Version, Entries: failAll(req.Entries, err, controller.QuotaResult)}
}

func logAlterClientQuotas(changes changeLog, req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse) {
	if req.ValidateOnly {
		return
	}
	asked := indexBy(req.Entries, func(entry kmsg.AlterClientQuotasRequestEntry) string { return formatQuotaEntity(entry.Entity) })
	for _, result := range resp.Entries {
		entity := formatQuotaEntity(result.Entity)
		var quotas []string
		for _, op := range asked[entity].Ops {
			if op.Remove {
				quotas = append(quotas, op.Key+" unset")
			} else {
				quotas = append(quotas, op.Key+"="+strconv.FormatFloat(op.Value, 'f', -1, 64))
			}
		}
		changes.entry(result.ErrorCode).Str("entity", entity).Strs("quotas", quotas).Msg("altered quotas")
	}
}

// formatQuotaEntity gives the same text for an entity of a request and of its response, whatever the order of its parts.
func formatQuotaEntity[Part kmsg.AlterClientQuotasRequestEntryEntity | kmsg.AlterClientQuotasResponseEntryEntity](parts []Part) string {
	var texts []string
	for _, eitherKind := range parts {
		part := kmsg.AlterClientQuotasRequestEntryEntity(eitherKind)
		name := "<default>"
		if part.Name != nil {
			name = strconv.Quote(*part.Name)
		}
		texts = append(texts, part.Type+"="+name)
	}
	slices.Sort(texts)
	return strings.Join(texts, ",")
}
