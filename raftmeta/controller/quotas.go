package controller

import (
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/format"
	"github.com/klamm-mq/klamm/raftmeta/image"
)

// The kinds of quota entity, as the protocol names them.
const (
	UserEntity     = "user"
	ClientIDEntity = "client-id"
	IPEntity       = "ip"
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

// quotaEntity converts the protocol's list of parts, in which a null name stands for the default.
func quotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (entity image.QuotaEntity, err error) {
	if len(parts) == 0 {
		return entity, invalidRequest("the entity is empty")
	}

	for _, part := range parts {
		name := map[string]*image.EntityName{UserEntity: &entity.User, ClientIDEntity: &entity.ClientID, IPEntity: &entity.IP}[part.Type]
		switch {
		case name == nil:
			return entity, invalidRequest("quotas are by user, client-id and ip, not by %q", part.Type)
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
	if entity.IP.Kind != image.EntityAbsent {
		return checkIPEntity(entity)
	}
	return entity, nil
}

// CanonicalIP spells an address as quotas hold it, so that it has one entity however it is written.
func CanonicalIP(text string) (canonical string, valid bool) {
	addr, err := netip.ParseAddr(text)
	return addr.Unmap().WithZone("").String(), err == nil
}

// checkIPEntity requires that an address stands alone. Unlike Kafka it takes no host name, since brokers could resolve one differently.
func checkIPEntity(entity image.QuotaEntity) (image.QuotaEntity, error) {
	if entity != (image.QuotaEntity{IP: entity.IP}) {
		return entity, invalidRequest("%s cannot be combined with %s or %s", IPEntity, UserEntity, ClientIDEntity)
	}
	if entity.IP.Kind == image.EntityNamed {
		canonical, valid := CanonicalIP(entity.IP.Name)
		if !valid {
			return entity, invalidRequest("%q is not an IP address", entity.IP.Name)
		}
		entity.IP.Name = canonical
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
		if duplicate[op.Key] {
			return invalidRequest("%q appears twice", op.Key)
		}
		if op.Remove {
			setRate(&next, op.Key, 0) // A quota that cannot be set is already absent.
			continue
		}
		if err := a.checkRate(entity, op.Key, op.Value); err != nil {
			return err
		}
		setRate(&next, op.Key, op.Value)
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

// checkRate says why an entity cannot have that quota.
func (a admin) checkRate(entity image.QuotaEntity, key string, value float64) error {
	isForIP, isByteRate := key == image.ConnectionCreationRate, key == image.ProducerByteRate || key == image.ConsumerByteRate
	isWhole := value == math.Trunc(value)
	switch {
	case !slices.Contains(image.QuotaKeys(), key):
		return invalidRequest("the quotas are %s, not %q", strings.Join(image.QuotaKeys(), ", "), key)
	case isForIP != (entity.IP.Kind != image.EntityAbsent):
		return invalidRequest("%s is the quota of an %s, and the others are those of a %s or %s",
			image.ConnectionCreationRate, IPEntity, UserEntity, ClientIDEntity)
	case value <= 0 || math.IsNaN(value) || math.IsInf(value, 0):
		return invalidRequest("%s must be a number above 0, not %v", key, value)
	case isByteRate && (!isWhole || value > math.MaxInt64), isForIP && (!isWhole || value > math.MaxInt32):
		return invalidRequest("%s must be a whole number within its range, not %v", key, value)
	case isByteRate:
		return nil
	}
	if err := a.img.FormatLevel().Require(format.RateQuotas, "the quota "+key); err != nil {
		return invalidRequest("%v", err)
	}
	return nil
}

// setRate does nothing for an unknown key.
func setRate(quota *image.QuotaRecord, key string, value float64) {
	whole := int64(math.MaxInt64) // As a float64 this is 2^63, which would overflow an int64.
	if value < math.MaxInt64 {
		whole = int64(value)
	}
	switch key {
	case image.ProducerByteRate:
		quota.ProducerByteRate = whole
	case image.ConsumerByteRate:
		quota.ConsumerByteRate = whole
	case image.RequestPercentage:
		quota.RequestPercentage = value
	case image.ControllerMutationRate:
		quota.ControllerMutationRate = value
	case image.ConnectionCreationRate:
		quota.ConnectionCreationRate = whole
	}
}
