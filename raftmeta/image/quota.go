package image

import (
	"math"

	"github.com/klamm-mq/klamm/internal/codec"
)

// EntityKind says whom one part of a quota's entity stands for.
type EntityKind int8

// A part of an entity is left out, stands for all that have no quota of their own, or names one.
const (
	EntityAbsent EntityKind = iota
	EntityDefault
	EntityNamed
)

// EntityName is the user, the client ID or the address of a quota.
type EntityName struct {
	Kind EntityKind
	Name string
}

// QuotaEntity is whom a quota applies to. One that has an IP has neither of the other parts, and spells the address as netip does.
type QuotaEntity struct{ User, ClientID, IP EntityName }

// Kafka's names for the quotas. The last is for addresses, and the others are for users and client IDs.
const (
	ProducerByteRate       = "producer_byte_rate"
	ConsumerByteRate       = "consumer_byte_rate"
	RequestPercentage      = "request_percentage"
	ControllerMutationRate = "controller_mutation_rate"
	ConnectionCreationRate = "connection_creation_rate"
)

// QuotaKeys lists the names of the quotas.
func QuotaKeys() []string {
	return []string{ProducerByteRate, ConsumerByteRate, RequestPercentage, ControllerMutationRate, ConnectionCreationRate}
}

// QuotaRecord replaces an entity's quotas. A rate of 0 means none.
type QuotaRecord struct {
	Entity                             QuotaEntity
	ProducerByteRate, ConsumerByteRate int64

	// The remaining fields, and an entity with an IP, need version 1.
	RequestPercentage, ControllerMutationRate float64
	ConnectionCreationRate                    int64
}

// Rate returns the quota with that name, or 0 if r is nil or sets none.
func (r *QuotaRecord) Rate(key string) float64 {
	if r == nil {
		return 0
	}
	switch key {
	case ProducerByteRate:
		return float64(r.ProducerByteRate)
	case ConsumerByteRate:
		return float64(r.ConsumerByteRate)
	case RequestPercentage:
		return r.RequestPercentage
	case ControllerMutationRate:
		return r.ControllerMutationRate
	case ConnectionCreationRate:
		return float64(r.ConnectionCreationRate)
	}
	return 0
}

// QuotaShare is one quota as it applies to a client. Clients that have equal ones use it up together, and a change of the rate
// makes another.
type QuotaShare struct {
	Key  string
	Rate float64
	// Entity is that of the quota. Each default part also has the client's name, since a default applies to each client by itself.
	Entity QuotaEntity
}

// FindQuota returns the quota with that name for a user's client ID, in Kafka's order of precedence (KIP-55). lookUp is Image.Quota,
// or the like.
func FindQuota(lookUp func(QuotaEntity) *QuotaRecord, key, user, clientID string) (share QuotaShare, found bool) {
	for _, userPart := range partsByPrecedence(user) {
		for _, clientPart := range partsByPrecedence(clientID) {
			if rate := lookUp(QuotaEntity{User: userPart, ClientID: clientPart}).Rate(key); rate != 0 {
				return QuotaShare{key, rate, QuotaEntity{User: userPart.appliedTo(user), ClientID: clientPart.appliedTo(clientID)}}, true
			}
		}
	}
	return share, false
}

// Overflow returns the share to charge once too many clients are metered apart. It merges the client IDs and addresses that a
// default covers, of which a client can have any number. It keeps users and kinds of quota apart, so that none pays for another.
func (s QuotaShare) Overflow() QuotaShare {
	s.Entity.ClientID, s.Entity.IP = s.Entity.ClientID.appliedTo(""), s.Entity.IP.appliedTo("")
	return s
}

// FindConnectionQuota is FindQuota for the connections from an address (KIP-612).
func FindConnectionQuota(lookUp func(QuotaEntity) *QuotaRecord, ip string) (share QuotaShare, found bool) {
	for _, part := range partsByPrecedence(ip) {
		if rate := lookUp(QuotaEntity{IP: part}).Rate(ConnectionCreationRate); rate != 0 {
			return QuotaShare{ConnectionCreationRate, rate, QuotaEntity{IP: part.appliedTo(ip)}}, true
		}
	}
	return share, false
}

// partsByPrecedence lists the ways in which a quota can cover a name: by that name, as the default, or by saying nothing.
func partsByPrecedence(name string) [3]EntityName {
	return [...]EntityName{{Kind: EntityNamed, Name: name}, {Kind: EntityDefault}, {}}
}

func (n EntityName) appliedTo(name string) EntityName {
	if n.Kind == EntityDefault {
		n.Name = name
	}
	return n
}

func (n *EntityName) fields(c *codec.Codec) {
	codec.Number(c, &n.Kind)
	codec.Text(c, &n.Name)
}

func (e *QuotaEntity) key() string {
	return keyOf(func(c *codec.Codec) {
		e.User.fields(c)
		e.ClientID.fields(c)
		e.IP.fields(c)
	})
}

func (r *QuotaRecord) version() int16 {
	if r.Entity.IP.Kind != EntityAbsent || r.RequestPercentage != 0 || r.ControllerMutationRate != 0 {
		return 1
	}
	return 0
}

func (r *QuotaRecord) fields(c *codec.Codec) {
	r.Entity.User.fields(c)
	r.Entity.ClientID.fields(c)
	codec.Number(c, &r.ProducerByteRate)
	codec.Number(c, &r.ConsumerByteRate)
	if c.Version < 1 {
		return
	}

	r.Entity.IP.fields(c)
	codec.Number(c, &r.ConnectionCreationRate)
	for _, rate := range []*float64{&r.RequestPercentage, &r.ControllerMutationRate} {
		bits := math.Float64bits(*rate)
		codec.Number(c, &bits)
		// An image's records are read by many goroutines, so encoding one must not write to it.
		if c.Reading() {
			*rate = math.Float64frombits(bits)
			c.Require(*rate >= 0 && *rate <= math.MaxFloat64, "a quota is negative or not finite")
		}
	}
}
