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

func (a admin) alterQuotas(req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterClientQuotasResponse()
	seen := map[image.QuotaEntity]bool{}
	for _, entry := range req.Entries {
		entity, err := quotaEntity(entry.Entity)
		if err == nil && seen[entity] {
			err = invalid("the entity appears twice")
		} else if err == nil {
			seen[entity], err = true, a.alterQuota(entity, entry.Ops)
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

func quotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (entity image.QuotaEntity, err error) {
	if len(parts) == 0 {
		return entity, invalid("the entity is empty")
	}
	for _, part := range parts {
		half := map[string]*image.EntityName{UserEntity: &entity.User, ClientIDEntity: &entity.ClientID}[part.Type]
		switch {
		case half == nil:
			return entity, invalid("quotas are by user and client-id, not by %q", part.Type)
		case half.Kind != image.EntityAbsent:
			return entity, invalid("the entity has two of %s", part.Type)
		case part.Name == nil:
			half.Kind = image.EntityDefault
		case *part.Name == "" || len(*part.Name) > maxSecurityName:
			return entity, invalid("a name must have 1 to %d bytes", maxSecurityName)
		default:
			*half = image.EntityName{Kind: image.EntityNamed, Name: *part.Name}
		}
	}
	return entity, nil
}

func (a admin) alterQuota(entity image.QuotaEntity, ops []kmsg.AlterClientQuotasRequestEntryOp) error {
	old := image.QuotaRecord{Entity: entity}
	existing := a.img.Quota(entity)
	if existing != nil {
		old = *existing
	}
	next := old
	twice := repeated(ops, func(op kmsg.AlterClientQuotasRequestEntryOp) string { return op.Key })
	for _, op := range ops {
		rate := map[string]*int64{image.ProducerByteRate: &next.ProducerByteRate, image.ConsumerByteRate: &next.ConsumerByteRate}[op.Key]
		switch {
		case twice[op.Key]:
			return invalid("%q appears twice", op.Key)
		case rate == nil && op.Remove:
		case rate == nil:
			return invalid("the quotas are %s and %s, not %q", image.ProducerByteRate, image.ConsumerByteRate, op.Key)
		case op.Remove:
			*rate = 0
		case op.Value < 1 || op.Value > math.MaxInt64 || op.Value != math.Trunc(op.Value):
			return invalid("%s must be a whole number above 0, not %v", op.Key, op.Value)
		case op.Value == math.MaxInt64: // which a float64 rounds up
			*rate = math.MaxInt64
		default:
			*rate = int64(op.Value)
		}
	}
	if next == old {
		return nil
	}
	if err := checkRoom(a.img.QuotaCount(), "quotas"); err != nil && existing == nil {
		return err
	}
	a.add(&next)
	return nil
}
