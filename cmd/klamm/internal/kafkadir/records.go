package kafkadir

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/raftmeta/image"
)

// change is the effect of one metadata record. It shares no memory with the record.
type change func(*Metadata) error

const (
	beginTransactionRecord = 23
	endTransactionRecord   = 24
	abortTransactionRecord = 25
)

// recordTypeOf returns the newest version that Kafka 4.4 has of a type of record, or -1, and the function that reads it. That is nil
// for a type that has no bearing on what is adopted. The numbers are the apiKeys of the schemas in Kafka's metadata module.
func recordTypeOf(apiKey uint32) (newest int, read func(*fields) change) {
	switch apiKey {
	case 0:
		return 4, readRegisterBroker
	case 1:
		return 0, readUnregisterBroker
	case 2:
		return 0, readTopic
	case 3:
		return 2, readPartition
	case 4:
		return 0, readConfig
	case 5:
		return 2, readPartitionChange
	case 9:
		return 0, readRemoveTopic
	case 10:
		return 0, readToken
	case 11:
		return 0, readCredential
	case 12:
		return 0, readFeatureLevel
	case 14:
		return 0, readQuota
	case 15:
		return 0, readProducerIDs
	case 17: // BrokerRegistrationChangeRecord
		return 3, nil
	case 18:
		return 0, readACL
	case 19:
		return 0, readRemoveACL
	case 21:
		return 0, readMigrationState
	case 22:
		return 0, readRemoveCredential
	case 26:
		return 0, readRemoveToken
	case 28:
		return 0, readClearELR
	case 7, 8, 20, 27, 29: // These fence and unfence brokers, do nothing, and register and unregister controllers.
		return 0, nil
	case beginTransactionRecord, endTransactionRecord, abortTransactionRecord:
		return 0, nil
	}
	return -1, nil
}

// decodeRecord reads a frame version, a type and a version, and then the fields.
func decodeRecord(value []byte) (recordType uint32, apply change, err error) {
	f := &fields{Reader: kbin.Reader{Src: value}}
	frameVersion, recordType, version := f.Uvarint(), f.Uvarint(), f.Uvarint()
	newest, read := recordTypeOf(recordType)
	if frameVersion != 1 || int64(version) > int64(newest) {
		return 0, nil, unknownRecord("version %d of the metadata record of type %d", version, recordType)
	}

	if read != nil {
		f.version = version
		apply = read(f)
	}
	if !f.ok() {
		return 0, nil, damaged(fmt.Errorf("a metadata record of type %d is malformed", recordType))
	}
	return recordType, apply, nil
}

// fields reads the flexible encoding of KIP-482. After a fault it returns zeros, so a caller checks ok once, at the end.
type fields struct {
	kbin.Reader
	version uint32
	badTag  bool
}

func (f *fields) ok() bool { return f.Ok() && !f.badTag }

// structs calls read for each element of an array, and passes over the element's tagged fields.
func (f *fields) structs(read func()) {
	for n := f.CompactArrayLen(); n > 0 && f.ok(); n-- {
		read()
		f.tags(func(uint32, *fields) {})
	}
}

func (f *fields) tags(read func(tag uint32, field *fields)) {
	for n := f.Uvarint(); n > 0 && f.ok(); n-- {
		tag := f.Uvarint()
		field := &fields{Reader: kbin.Reader{Src: f.Span(int(f.Uvarint()))}}
		read(tag, field)
		f.badTag = !field.ok()
	}
}

// brokers reads a list of IDs. It returns nil only for a null list.
func (f *fields) brokers() []int32 {
	n := f.CompactArrayLen()
	if n < 0 {
		return nil
	}
	ids := []int32{}
	for ; n > 0 && f.ok(); n-- {
		ids = append(ids, f.Int32())
	}
	return ids
}

// always makes a change of a function that cannot fail.
func always(apply func(*Metadata)) change {
	return func(m *Metadata) error {
		apply(m)
		return nil
	}
}

func readRegisterBroker(f *fields) change {
	id := f.Int32()
	if f.version >= 2 {
		f.Bool() // IsMigratingZkBroker
	}
	f.Span(16 + 8)                                                          // IncarnationId and BrokerEpoch
	f.structs(func() { f.CompactBytes(); f.CompactBytes(); f.Span(2 + 2) }) // EndPoints
	f.structs(func() { f.CompactBytes(); f.Span(2 + 2) })                   // Features
	rack := string(f.CompactNullableBytes())
	return always(func(m *Metadata) { m.Racks[id] = rack })
}

func readUnregisterBroker(f *fields) change {
	id := f.Int32()
	return always(func(m *Metadata) { delete(m.Racks, id) })
}

func readTopic(f *fields) change {
	name, id := f.CompactString(), f.Uuid()
	return always(func(m *Metadata) { m.Topics[id] = &Topic{Name: name, Partitions: map[int32]*image.Partition{}} })
}

// readRemoveTopic also removes the topic's settings, for which Kafka writes no records.
func readRemoveTopic(f *fields) change {
	id := f.Uuid()
	return always(func(m *Metadata) {
		if t := m.Topics[id]; t != nil {
			delete(m.Configs, Resource{kmsg.ConfigResourceTypeTopic, t.Name})
			delete(m.Topics, id)
		}
	})
}

func readPartition(f *fields) change {
	index, topicID := f.Int32(), f.Uuid()
	p := &image.Partition{
		Replicas: f.brokers(), ISR: f.brokers(), Removing: f.brokers(), Adding: f.brokers(),
		Leader: f.Int32(), LeaderEpoch: f.Int32(), PartitionEpoch: f.Int32(),
	}
	if f.version >= 1 {
		f.Span(16 * int(max(f.CompactArrayLen(), 0))) // Directories
	}
	f.tags(func(tag uint32, field *fields) {
		switch tag {
		case 1:
			p.ELR = field.brokers()
		case 2:
			p.LastKnownELR = field.brokers()
		}
	})

	return func(m *Metadata) error {
		if m.Topics[topicID] == nil {
			return errNoSuchPartition
		}
		m.Topics[topicID].Partitions[index] = p
		return nil
	}
}

// readPartitionChange counts the epochs, which the record does not carry. Naming a leader starts a new leader epoch, even if the
// leader stays the same.
func readPartitionChange(f *fields) change {
	const leaderTag, noLeaderChange = 1, -2
	listsOf := func(p *image.Partition) [8]*[]int32 { // The index is the tag.
		return [8]*[]int32{0: &p.ISR, 2: &p.Replicas, 3: &p.Removing, 4: &p.Adding, 6: &p.ELR, 7: &p.LastKnownELR}
	}

	index, topicID := f.Int32(), f.Uuid()
	changed := image.Partition{Leader: noLeaderChange}
	lists := listsOf(&changed)
	f.tags(func(tag uint32, field *fields) {
		if tag == leaderTag {
			changed.Leader = field.Int32()
		} else if tag < uint32(len(lists)) && lists[tag] != nil {
			*lists[tag] = field.brokers()
		}
	})

	return func(m *Metadata) error {
		if m.Topics[topicID] == nil || m.Topics[topicID].Partitions[index] == nil {
			return errNoSuchPartition
		}
		p := m.Topics[topicID].Partitions[index]
		for tag, list := range listsOf(p) {
			if list != nil && *lists[tag] != nil {
				*list = *lists[tag]
			}
		}
		if changed.Leader != noLeaderChange {
			p.Leader = changed.Leader
			p.LeaderEpoch++
		}
		p.PartitionEpoch++
		return nil
	}
}

// readClearELR reads a record that is about every topic if it names none.
func readClearELR(f *fields) change {
	name := f.CompactString()
	return always(func(m *Metadata) {
		for _, t := range m.Topics {
			if name != "" && name != t.Name {
				continue
			}
			for _, p := range t.Partitions {
				p.ELR, p.LastKnownELR = nil, nil
			}
		}
	})
}

func readConfig(f *fields) change {
	resource := Resource{kmsg.ConfigResourceType(f.Int8()), f.CompactString()}
	name, value := f.CompactString(), f.CompactNullableString()
	return always(func(m *Metadata) {
		if m.Configs[resource] == nil {
			m.Configs[resource] = map[string]string{}
		}
		if value != nil {
			m.Configs[resource][name] = *value
			return
		}
		delete(m.Configs[resource], name)
		if len(m.Configs[resource]) == 0 {
			delete(m.Configs, resource)
		}
	})
}

func readFeatureLevel(f *fields) change {
	name, level := f.CompactString(), f.Int16()
	return always(func(m *Metadata) { m.Features[name] = level })
}

func readProducerIDs(f *fields) change {
	f.Span(4 + 8) // BrokerId and BrokerEpoch
	next := f.Int64()
	return always(func(m *Metadata) { m.NextProducerID = max(m.NextProducerID, next) })
}

func readMigrationState(f *fields) change {
	const none, postMigration = 0, 3
	state := f.Int8()
	return always(func(m *Metadata) { m.MigratingFromZooKeeper = state != none && state != postMigration })
}

func readACL(f *fields) change {
	id := f.Uuid()
	acl := image.ACL{
		ResourceType: kmsg.ACLResourceType(f.Int8()), ResourceName: f.CompactString(), PatternType: kmsg.ACLResourcePatternType(f.Int8()),
		Principal: f.CompactString(), Host: f.CompactString(),
		Operation: kmsg.ACLOperation(f.Int8()), Permission: kmsg.ACLPermissionType(f.Int8()),
	}
	return always(func(m *Metadata) { m.ACLs[id] = acl })
}

func readRemoveACL(f *fields) change {
	id := f.Uuid()
	return always(func(m *Metadata) { delete(m.ACLs, id) })
}

func readCredential(f *fields) change {
	c := &image.CredentialRecord{
		User: f.CompactString(), Mechanism: image.Mechanism(f.Int8()), Salt: bytes.Clone(f.CompactBytes()),
		StoredKey: bytes.Clone(f.CompactBytes()), ServerKey: bytes.Clone(f.CompactBytes()), Iterations: f.Int32(),
	}
	return always(func(m *Metadata) { m.Credentials[User{c.User, c.Mechanism}] = c })
}

func readRemoveCredential(f *fields) change {
	user := User{f.CompactString(), image.Mechanism(f.Int8())}
	return always(func(m *Metadata) { delete(m.Credentials, user) })
}

func readQuota(f *fields) change {
	type part = kmsg.AlterClientQuotasRequestEntryEntity
	quota := &Quota{Values: map[string]float64{}}
	f.structs(func() {
		quota.Entity = append(quota.Entity, part{Type: f.CompactString(), Name: f.CompactNullableString()})
	})
	slices.SortFunc(quota.Entity, func(a, b part) int { return strings.Compare(a.Type, b.Type) })
	key, value, remove := f.CompactString(), f.Float64(), f.Bool()

	return always(func(m *Metadata) {
		entity := quota.String()
		if m.Quotas[entity] == nil {
			m.Quotas[entity] = quota
		}
		values := m.Quotas[entity].Values
		values[key] = value
		if remove {
			delete(values, key)
		}
		if len(values) == 0 {
			delete(m.Quotas, entity)
		}
	})
}

func readToken(f *fields) change {
	f.CompactBytes() // Owner
	f.CompactBytes() // Requester
	for renewers := f.CompactArrayLen(); renewers > 0 && f.ok(); renewers-- {
		f.CompactBytes()
	}
	f.Span(3 * 8) // the three timestamps
	id := f.CompactString()
	return always(func(m *Metadata) { m.Tokens[id] = true })
}

func readRemoveToken(f *fields) change {
	id := f.CompactString()
	return always(func(m *Metadata) { delete(m.Tokens, id) })
}
