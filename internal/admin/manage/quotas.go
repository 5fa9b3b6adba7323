package manage

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These are the protocol's names for the parts of a quota's entity.
const (
	UserEntity     = "user"
	ClientIDEntity = "client-id"
	IPEntity       = "ip"
)

// These are the protocol's names for the quotas.
const (
	ProducerByteRate       = "producer_byte_rate"
	ConsumerByteRate       = "consumer_byte_rate"
	RequestPercentage      = "request_percentage"
	ControllerMutationRate = "controller_mutation_rate"
	ConnectionCreationRate = "connection_creation_rate"
)

// DefaultName is shown for the part of an entity that stands for all who have no quota by name.
const DefaultName = "<default>"

// Quota is an entity with its rates, each of which is nil where it sets none.
type Quota struct {
	Principal        string `json:"principal,omitempty"`
	DefaultPrincipal bool   `json:"default_principal,omitempty"`
	ClientID         string `json:"client_id,omitempty"`
	DefaultClientID  bool   `json:"default_client_id,omitempty"`
	IP               string `json:"ip,omitempty"`
	DefaultIP        bool   `json:"default_ip,omitempty"`

	Produce     *int64   `json:"producer_byte_rate"`
	Consume     *int64   `json:"consumer_byte_rate"`
	RequestTime *float64 `json:"request_percentage"`
	Mutations   *float64 `json:"controller_mutation_rate"`
	Connections *float64 `json:"connection_creation_rate"`
}

func newQuota(described kadm.DescribedClientQuota) (q Quota) {
	for _, part := range described.Entity {
		name, isDefault := *cmp.Or(part.Name, new("")), part.Name == nil
		switch part.Type {
		case UserEntity:
			q.Principal, q.DefaultPrincipal = name, isDefault
		case ClientIDEntity:
			q.ClientID, q.DefaultClientID = name, isDefault
		case IPEntity:
			q.IP, q.DefaultIP = name, isDefault
		}
	}
	for _, value := range described.Values {
		bytes := int64(math.MaxInt64) // As a float64 this is 2^63, which would overflow.
		if value.Value < math.MaxInt64 {
			bytes = int64(value.Value)
		}
		switch value.Key {
		case ProducerByteRate:
			q.Produce = &bytes
		case ConsumerByteRate:
			q.Consume = &bytes
		case RequestPercentage:
			q.RequestTime = &value.Value
		case ControllerMutationRate:
			q.Mutations = &value.Value
		case ConnectionCreationRate:
			q.Connections = &value.Value
		}
	}
	return q
}

// Entity returns whom the quota is for. In it, a nil name stands for the default.
func (q Quota) Entity() (entity kadm.ClientQuotaEntity) {
	add := func(entityType, name string, isDefault bool) {
		if isDefault {
			entity = append(entity, kadm.ClientQuotaEntityComponent{Type: entityType})
		} else if name != "" {
			entity = append(entity, kadm.ClientQuotaEntityComponent{Type: entityType, Name: &name})
		}
	}
	add(UserEntity, q.Principal, q.DefaultPrincipal)
	add(ClientIDEntity, q.ClientID, q.DefaultClientID)
	add(IPEntity, q.IP, q.DefaultIP)
	return entity
}

// Names returns the parts of the entity as they are shown.
func (q Quota) Names() (principal, clientID, ip string) {
	name := func(name string, isDefault bool) string {
		if isDefault {
			return DefaultName
		}
		return name
	}
	return name(q.Principal, q.DefaultPrincipal), name(q.ClientID, q.DefaultClientID), name(q.IP, q.DefaultIP)
}

// ListQuotas returns the quotas whose entities have these parts, and with exact no others. Those of addresses come last.
func ListQuotas(ctx context.Context, admin *kadm.Client, parts kadm.ClientQuotaEntity, exact bool) ([]Quota, error) {
	var filter []kadm.DescribeClientQuotaComponent
	for _, part := range parts {
		match := kadm.DescribeClientQuotaComponent{Type: part.Type, MatchName: part.Name, MatchType: kmsg.QuotasMatchTypeExact}
		if part.Name == nil {
			match.MatchType = kmsg.QuotasMatchTypeDefault
		}
		filter = append(filter, match)
	}

	described, err := admin.DescribeClientQuotas(ctx, exact, filter)
	quotas := []Quota{}
	for _, d := range described {
		quotas = append(quotas, newQuota(d))
	}
	slices.SortFunc(quotas, func(a, b Quota) int {
		principalA, clientA, ipA := a.Names()
		principalB, clientB, ipB := b.Names()
		return cmp.Or(cmp.Compare(ipA, ipB), cmp.Compare(principalA, principalB), cmp.Compare(clientA, clientB))
	})
	return quotas, err
}

// AlterQuota applies all the operations to an entity, or none.
func AlterQuota(ctx context.Context, admin *kadm.Client, entity kadm.ClientQuotaEntity, ops []kadm.AlterClientQuotaOp) error {
	altered, err := kadm.FirstE(admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{Entity: entity, Ops: ops}}))
	return cmp.Or(err, Refusal(altered.Err, altered.ErrMessage))
}

// QuotaRemovals returns the operations that take every quota from an entity.
func QuotaRemovals() (ops []kadm.AlterClientQuotaOp) {
	for _, key := range []string{ProducerByteRate, ConsumerByteRate, RequestPercentage, ControllerMutationRate, ConnectionCreationRate} {
		ops = append(ops, kadm.AlterClientQuotaOp{Key: key, Remove: true})
	}
	return ops
}

// ParseQuotaNumber reads a quota that is not in bytes, with or without its unit. It returns 0 for "off".
func ParseQuotaNumber(typed, unit string) (float64, error) {
	text := strings.ToLower(strings.TrimSpace(typed))
	if text == "off" {
		return 0, nil
	}
	number, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(text, unit)), 64)
	if err != nil || number <= 0 || math.IsNaN(number) || math.IsInf(number, 0) {
		return 0, fmt.Errorf("%q: want a number above 0, such as 50%s, or off", typed, unit)
	}
	return number, nil
}

// FormatQuotaNumber returns what ParseQuotaNumber reads, or "" for nil.
func FormatQuotaNumber(number *float64, unit string) string {
	if number == nil {
		return ""
	}
	return strconv.FormatFloat(*number, 'f', -1, 64) + unit
}
