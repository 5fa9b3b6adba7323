package image

import (
	"cmp"
	"iter"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/codec"
)

// ACL is one of Kafka's access rules.
type ACL struct {
	ResourceType    kmsg.ACLResourceType
	ResourceName    string
	PatternType     kmsg.ACLResourcePatternType
	Principal, Host string
	Operation       kmsg.ACLOperation
	Permission      kmsg.ACLPermissionType
}

// ACLRecord adds an ACL, or removes it.
type ACLRecord struct {
	ACL
	Removed bool
}

// Mechanism is a SCRAM mechanism, numbered as in Kafka's protocol.
type Mechanism int8

// The SCRAM mechanisms.
const (
	ScramSHA256 Mechanism = 1
	ScramSHA512 Mechanism = 2
)

// CredentialRecord sets a user's SCRAM credential (RFC 5802), from which the password cannot be read back. A record with 0
// iterations removes the credential.
type CredentialRecord struct {
	User                       string
	Mechanism                  Mechanism
	Iterations                 int32
	Salt, StoredKey, ServerKey []byte
}

// SeededRecord notes that the cluster has had users. From then on brokers do not add the first users from their settings, so
// deleting one of those lasts.
type SeededRecord struct{}

// security is the part of an image that says who may do what.
type security struct {
	acls        countedTable[*ACLRecord]
	credentials countedTable[*CredentialRecord]
	quotas      countedTable[*QuotaRecord]
	seeded      bool

	// These hold the same ACLs as acls, in the orders that filters search by.
	aclsByResource, aclsByPrincipal *aclTree
}

// countedTable is a table that knows how many keys it has.
type countedTable[V comparable] struct {
	table[V]
	size int
}

// put stores value under key if present is set, and otherwise removes the key.
func (t *countedTable[V]) put(key string, value V, present bool) {
	var absent V
	if t.get(key) != absent {
		t.size--
	}
	if present {
		t.size++
		t.set(key, value)
	} else {
		t.set(key, absent)
	}
}

// ACLs yields every ACL.
func (m *Image) ACLs() iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		for r := range m.security.acls.values() {
			if !yield(r.ACL) {
				return
			}
		}
	}
}

// HasACL reports whether exactly this ACL exists.
func (m *Image) HasACL(acl ACL) bool { return m.security.acls.get(keyOf(acl.fields)) != nil }

// ChangedACLs yields each ACL that only one of the two images has, and whether it is m that has it.
func (m *Image) ChangedACLs(old *Image) iter.Seq2[ACL, bool] {
	return func(yield func(acl ACL, added bool) bool) {
		for before, after := range m.security.acls.changes(old.security.acls.table) {
			// An ACL that was removed and added again has a new record, but has not changed.
			if (before == nil) != (after == nil) && !yield(cmp.Or(after, before).ACL, after != nil) {
				return
			}
		}
	}
}

// Credential returns nil if the user has none for the mechanism.
func (m *Image) Credential(user string, mechanism Mechanism) *CredentialRecord {
	return m.security.credentials.get(credentialKey(user, mechanism))
}

// Credentials yields every SCRAM credential.
func (m *Image) Credentials() iter.Seq[*CredentialRecord] { return m.security.credentials.values() }

// SameCredentials is true only if no SCRAM credential has changed between the two images.
func (m *Image) SameCredentials(old *Image) bool {
	return m.security.credentials == old.security.credentials
}

// Seeded reports whether the cluster has had users.
func (m *Image) Seeded() bool { return m.security.seeded }

// Quota returns nil if the entity has none.
func (m *Image) Quota(entity QuotaEntity) *QuotaRecord {
	return m.security.quotas.get(entity.key())
}

// Quotas yields the quotas of every entity.
func (m *Image) Quotas() iter.Seq[*QuotaRecord] { return m.security.quotas.values() }

// ChangedQuotas yields (before, after) for each entity whose quotas may differ from old's; either may be nil.
func (m *Image) ChangedQuotas(old *Image) iter.Seq2[*QuotaRecord, *QuotaRecord] {
	return m.security.quotas.changes(old.security.quotas.table)
}

// SameQuotas is true only if no quota has changed between the two images.
func (m *Image) SameQuotas(old *Image) bool { return m.security.quotas == old.security.quotas }

// ACLCount returns the number of ACLs.
func (m *Image) ACLCount() int { return m.security.acls.size }

// CredentialCount returns the number of SCRAM credentials.
func (m *Image) CredentialCount() int { return m.security.credentials.size }

// QuotaCount returns the number of entities that have a quota.
func (m *Image) QuotaCount() int { return m.security.quotas.size }

// records returns the records that rebuild s from nothing.
func (s *security) records() (records []Record) {
	for r := range s.acls.values() {
		records = append(records, r)
	}

	for r := range s.credentials.values() {
		records = append(records, r)
	}

	for r := range s.quotas.values() {
		records = append(records, r)
	}

	if s.seeded {
		records = append(records, &SeededRecord{})
	}
	return records
}

// keyOf returns a value's encoding, which is unique to it and so serves as its key in a table.
func keyOf(fields func(*codec.Codec)) string { return string(codec.Encode(fields)) }

func credentialKey(user string, mechanism Mechanism) string {
	return string([]byte{byte(mechanism)}) + user
}

func (*ACLRecord) kind() recordKind        { return aclKind }
func (*CredentialRecord) kind() recordKind { return credentialKind }
func (*QuotaRecord) kind() recordKind      { return quotaKind }
func (*SeededRecord) kind() recordKind     { return seededKind }

func (r *ACLRecord) apply(b *builder) error {
	s := &b.security
	s.acls.put(keyOf(r.ACL.fields), r, !r.Removed)
	s.aclsByResource = s.aclsByResource.apply(r, compareResourceNames)
	s.aclsByPrincipal = s.aclsByPrincipal.apply(r, comparePrincipals)
	return nil
}

func (r *CredentialRecord) apply(b *builder) error {
	b.security.credentials.put(credentialKey(r.User, r.Mechanism), r, r.Iterations != 0)
	return nil
}

func (r *QuotaRecord) apply(b *builder) error {
	b.security.quotas.put(r.Entity.key(), r, *r != QuotaRecord{Entity: r.Entity})
	return nil
}

func (*SeededRecord) apply(b *builder) error {
	b.security.seeded = true
	return nil
}

func (a *ACL) fields(c *codec.Codec) {
	codec.Number(c, &a.ResourceType)
	codec.Text(c, &a.ResourceName)
	codec.Number(c, &a.PatternType)
	codec.Text(c, &a.Principal)
	codec.Text(c, &a.Host)
	codec.Number(c, &a.Operation)
	codec.Number(c, &a.Permission)
}

func (r *ACLRecord) fields(c *codec.Codec) {
	r.ACL.fields(c)
	c.Flag(&r.Removed)
}

func (r *CredentialRecord) fields(c *codec.Codec) {
	codec.Text(c, &r.User)
	codec.Number(c, &r.Mechanism)
	codec.Number(c, &r.Iterations)
	codec.Text(c, &r.Salt)
	codec.Text(c, &r.StoredKey)
	codec.Text(c, &r.ServerKey)
}

func (*SeededRecord) fields(*codec.Codec) {}
