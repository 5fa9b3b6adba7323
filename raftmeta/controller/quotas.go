package controller

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The kinds of quota entity, as the protocol names them.
const (
	UserEntity     = "user"
	ClientIDEntity = "client-id"
)

// alterQuotas decides AlterClientQuotas (KIP-546). Each entry succeeds or fails on its own.
func (a admin) alterQuotas(req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterClientQuotasResponse()
	seen := map[image.QuotaEntity]bool{}
	for _, entry := range req.Entries {
		entity, err := quotaEntity(entry.Entity)
		if err == nil && seen[entity] {
			err = invalidRequest("the entity appears twice")
		} else if err == nil {
			seen[entity] = true
			err = a.alterQuota(entity, entry.Ops)
		}
		resp.Entries = append(resp.Entries, QuotaResult(entry, err))
	}
	return resp
}

// QuotaResult is the reply to one entry of AlterClientQuotas.
func QuotaResult(entry kmsg.AlterClientQuotasRequestEntry, err error) (result kmsg.AlterClientQuotasResponseEntry) {
	result.ErrorCode, result.ErrorMessage = Outcome(err)
	for _, part := range entry.Entity {
		result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
	}
	return result
}

// quotaEntity converts the protocol's list of parts, in which a null name stands for the default user or client ID.
func quotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (entity image.QuotaEntity, err error) {
	if len(parts) == 0 {
		return entity, invalidRequest("the entity is empty")
	}

	for _, part := range parts {
		name := map[string]*image.EntityName{UserEntity: &entity.User, ClientIDEntity: &entity.ClientID}[part.Type]
		switch {
		case name == nil:
			return entity, invalidRequest("quotas are by user and client-id, not by %q", part.Type)
		case name.Kind != image.EntityAbsent:
			return entity, invalidRequest("the entity has two of %s", part.Type)
		case part.Name == nil:
			name.Kind = image.EntityDefault
		case *part.Name == "" || len(*part.Name) > maxSecurityName:
			return entity, invalidRequest("a name must have 1 to %d bytes", maxSecurityName)
		default:
			*name = image.EntityName{Kind: image.EntityNamed, Name: *part.Name}
		}
	}
	return entity, nil
}

// alterQuota applies all of an entity's operations, or none if one is invalid.
func (a admin) alterQuota(entity image.QuotaEntity, ops []kmsg.AlterClientQuotasRequestEntryOp) error {
	old := image.QuotaRecord{Entity: entity}
	existing := a.img.Quota(entity)
	if existing != nil {
		old = *existing
	}

	next := old
	duplicate := duplicateKeys(ops, func(op kmsg.AlterClientQuotasRequestEntryOp) string { return op.Key })
	for _, op := range ops {
		rate := map[string]*int64{image.ProducerByteRate: &next.ProducerByteRate, image.ConsumerByteRate: &next.ConsumerByteRate}[op.Key]
		switch {
		case duplicate[op.Key]:
			return invalidRequest("%q appears twice", op.Key)
		case rate == nil && op.Remove: // A quota that cannot be set is already absent.
		case rate == nil:
			return invalidRequest("the quotas are %s and %s, not %q", image.ProducerByteRate, image.ConsumerByteRate, op.Key)
		case op.Remove:
			*rate = 0
		case op.Value < 1 || op.Value > math.MaxInt64 || op.Value != math.Trunc(op.Value):
			return invalidRequest("%s must be a whole number above 0, not %v", op.Key, op.Value)
		case op.Value == math.MaxInt64: // As a float64 this is 2^63, which would overflow an int64.
			*rate = math.MaxInt64
		default:
			*rate = int64(op.Value)
		}
	}

	if next == old {
		return nil
	}
	if existing == nil {
		if err := checkSecurityLimit(a.img.QuotaCount(), "quotas"); err != nil {
			return err
		}
	}

	a.add(&next)
	return nil
}
