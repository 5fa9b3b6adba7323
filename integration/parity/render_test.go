//go:build parity

package parity

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fields is a reply as paths, such as Topics[a].Partitions[0].ErrorCode, and their values. A list's own path holds
// the keys of its elements, in order.
type fields map[string]string

var (
	// began parts the times that a broker reads from its clock from those that scenarios send, which are earlier.
	began    = time.Now().UnixMilli()
	baseTime = began - time.Hour.Milliseconds()

	// Both brokers end a member ID that they make with a UUID, in hexadecimal or in base64.
	madeMemberID = regexp.MustCompile(`^(.*-)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$|^[\w-]{22}$`)

	// keyFields are those that tell the elements of a list apart, by preference.
	keyFields = []string{
		"Group", "GroupID", "TransactionalID", "Topic", "TopicID", "ResourceName", "Name", "Key", "Feature", "User", "ApiKey", "MemberID",
		"Partition", "NodeID", "ReplicaID", "ProducerID",
	}
)

// masks hides what must differ between two clusters: IDs, addresses, times and the text of messages. An ID becomes a
// name that stays the same through a scenario, so that a reply with the wrong ID still shows.
type masks struct {
	prefix string
	ids    map[any]string
	counts map[string]int
	// listsAll is set while Metadata is asked for every topic.
	listsAll bool
}

func newMasks(prefix string) *masks {
	return &masks{prefix: prefix, ids: map[any]string{}, counts: map[string]int{}}
}

func (m *masks) alias(kind string, id any) string {
	if _, ok := m.ids[id]; !ok {
		m.counts[kind]++
		m.ids[id] = fmt.Sprintf("<%s%d>", kind, m.counts[kind])
	}
	return m.ids[id]
}

func (m *masks) scalar(field string, value any) string {
	switch v := value.(type) {
	case [16]byte:
		if v == [16]byte{} {
			return "<zero ID>"
		} else if field == "ReplicaDirectoryID" {
			return "<directory ID>"
		}
		return m.alias("ID ", v)
	case []byte:
		if v == nil {
			return "null"
		} else if len(v) > 64 {
			return fmt.Sprintf("%d bytes, %.8x", len(v), sha256.Sum256(v))
		}
		return fmt.Sprintf("%q", v)
	case string:
		switch parts := madeMemberID.FindStringSubmatch(v); {
		case v == "":
			return `""`
		case field == "ClusterID", field == "Host", field == "Dir", field == "Documentation":
			return "<" + field + ">"
		case parts != nil && (field == "MemberID" || field == "LeaderID"):
			return m.alias("member "+parts[1], v)
		}
		return strings.ReplaceAll(v, m.prefix, "")
	case int64:
		switch {
		case field == "UsableBytes" && v > 0:
			return "<free space>" // which changes from moment to moment
		case field == "ProducerID" && v >= 0:
			return m.alias("producer ", v)
		case strings.Contains(field, "Time") && v >= began && v <= time.Now().UnixMilli():
			return "<now>"
		case strings.Contains(field, "Time") && v >= baseTime && v < began:
			return fmt.Sprintf("<base+%d>", v-baseTime)
		}
	case int32:
		if field == "Port" && v > 0 || field == "SessionID" && v != 0 || field == "ControllerID" && v > 0 {
			return "<" + field + ">"
		}
	case uint16:
		return "<" + field + ">" // only a port has this type
	}
	return fmt.Sprint(value)
}

type renderer struct {
	*masks
	api    kmsg.Key
	fields fields
	codes  []int16
}

func (m *masks) render(resp kmsg.Response) (fields, []int16) {
	r := renderer{masks: m, api: kmsg.Key(resp.Key()), fields: fields{}}
	switch resp := resp.(type) {
	case *kmsg.FetchResponse:
		r.fields["AbortedPastTheRecords"] = fmt.Sprint(dropLaterAborts(resp))
	case *kmsg.DescribeTopicPartitionsResponse:
		sortHidden(resp.Topics)
	}
	r.value("", "", reflect.ValueOf(resp))
	slices.Sort(r.codes)
	return r.fields, slices.Compact(r.codes)
}

// sortHidden orders the refused topics at the end of a page, which Kafka takes from a hash table.
func sortHidden(topics []kmsg.DescribeTopicPartitionsResponseTopic) {
	first := len(topics)
	for first > 0 && topics[first-1].ErrorCode == kerr.TopicAuthorizationFailed.Code {
		first--
	}
	slices.SortFunc(topics[first:], func(a, b kmsg.DescribeTopicPartitionsResponseTopic) int { return cmp.Compare(*a.Topic, *b.Topic) })
}

func (r *renderer) value(path, field string, v reflect.Value) {
	switch {
	case field == "Version" && !strings.Contains(path, "."), strings.HasSuffix(field, "ErrorMessage"):
	case field == "UnknownTags":
		tags := v.Interface().(kmsg.Tags)
		tags.Each(func(tag uint32, data []byte) { r.fields[fmt.Sprintf("%s[%d]", path, tag)] = fmt.Sprintf("%x", data) })
	case v.Kind() == reflect.Pointer && v.IsNil():
		r.fields[path] = "null"
	case v.Kind() == reflect.Pointer:
		r.value(path, field, v.Elem())
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			name := v.Type().Field(i).Name
			r.value(strings.TrimPrefix(path+"."+name, "."), name, v.Field(i))
		}
	case (field == "RecordBatches" || field == "Records") && v.Type() == reflect.TypeFor[[]byte]() && !v.IsNil():
		r.value(path, "", reflect.ValueOf(decodeRecords(v.Bytes())))
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		r.list(path, field, v)
	default:
		if strings.HasSuffix(field, "ErrorCode") && v.Int() != 0 {
			r.codes = append(r.codes, int16(v.Int()))
		}
		r.fields[path] = r.scalar(field, v.Interface())
	}
}

func (r *renderer) list(path, field string, v reflect.Value) {
	type element struct {
		key   string
		value reflect.Value
	}
	var elements []element
	for i := range v.Len() {
		if e := v.Index(i); !r.foreign(e) {
			elements = append(elements, element{r.key(e), e})
		}
	}
	if slices.Contains(unordered[r.api], field) {
		slices.SortStableFunc(elements, func(a, b element) int { return cmp.Compare(a.key, b.key) })
	}
	var keys []string
	seen := map[string]int{}
	for _, e := range elements {
		seen[e.key]++
		if e.value.Kind() == reflect.Struct {
			if seen[e.key] > 1 || e.key == "" {
				e.key += fmt.Sprint("#", seen[e.key])
			}
			r.fields[path+"["+e.key+"]"] = "present"
			r.value(path+"["+e.key+"]", "", e.value)
		}
		keys = append(keys, e.key)
	}
	r.fields[path] = "[" + strings.Join(keys, " ") + "]"
	if v.IsNil() && nullable[field] {
		r.fields[path] = "null"
	}
}

// nullable lists may be null on the wire. kmsg decodes any other empty list as nil too.
var nullable = map[string]bool{
	"AbortedTransactions": true, "EligibleLeaderReplicas": true, "LastKnownELR": true, "Configs": true, "Entries": true,
}

func (r *renderer) key(e reflect.Value) string {
	if e.Kind() != reflect.Struct {
		return r.scalar("", e.Interface())
	}
	switch e.Interface().(type) {
	case kmsg.DescribeACLsResponseResource, kmsg.DescribeACLsResponseResourceACL, kmsg.DeleteACLsResponseResultMatchingACL,
		kmsg.DescribeClientQuotasResponseEntry, kmsg.DescribeClientQuotasResponseEntryEntity, kmsg.AlterClientQuotasResponseEntryEntity,
		kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo, kmsg.ListConfigResourcesResponseConfigResource:
		return r.whole(e) // no one field tells these apart
	}
	for _, name := range keyFields {
		if f := reflect.Indirect(e.FieldByName(name)); f.IsValid() && (!f.IsZero() || f.CanInt()) && f.Kind() != reflect.Slice {
			return r.scalar(name, f.Interface())
		}
	}
	return ""
}

func (r *renderer) whole(e reflect.Value) string {
	inner := renderer{masks: r.masks, api: r.api, fields: fields{}}
	inner.value("", "", e)
	var values []string
	for _, path := range slices.Sorted(maps.Keys(inner.fields)) {
		if !strings.Contains(path, "[") {
			values = append(values, inner.fields[path])
		}
	}
	return strings.Join(values, ",")
}

// foreign tells whether an element of a listing belongs to another scenario, or to none.
func (r *renderer) foreign(e reflect.Value) bool {
	var name string
	switch e := e.Interface().(type) {
	case kmsg.ListGroupsResponseGroup:
		name = e.Group
	case kmsg.ListTransactionsResponseTransactionState:
		name = e.TransactionalID
	case kmsg.DescribeLogDirsResponseDirTopic:
		name = e.Topic
	case kmsg.ElectLeadersResponseTopic:
		name = e.Topic
	case kmsg.ListPartitionReassignmentsResponseTopic:
		name = e.Topic
	case kmsg.ListConfigResourcesResponseConfigResource:
		name = e.Name
		if kind(e.Type) != topicResource && kind(e.Type) != groupResource {
			return false
		}
	case kmsg.DescribeUserSCRAMCredentialsResponseResult:
		name = cmp.Or(e.User, r.prefix)
	case kmsg.MetadataResponseTopic:
		if !r.listsAll || e.Topic == nil {
			return false
		}
		name = *e.Topic
	default:
		return false
	}
	return !strings.HasPrefix(name, r.prefix)
}

// unordered names the lists that Kafka fills from a hash table, so that their order means nothing.
var unordered = map[kmsg.Key][]string{
	kmsg.ShareGroupDescribe:           {"Groups", "Members"},
	kmsg.ShareGroupHeartbeat:          {"TopicPartitions", "Partitions"},
	kmsg.DescribeShareGroupOffsets:    {"Topics", "Partitions"},
	kmsg.DescribeACLs:                 {"Resources", "ACLs"},
	kmsg.DeleteACLs:                   {"MatchingACLs"},
	kmsg.DescribeClientQuotas:         {"Entries", "Entity", "Values"},
	kmsg.AlterClientQuotas:            {"Entries", "Entity"},
	kmsg.DescribeUserSCRAMCredentials: {"Results", "CredentialInfos"},
	kmsg.AlterUserSCRAMCredentials:    {"Results"},
	kmsg.SASLHandshake:                {"SupportedMechanisms"},
	kmsg.ListConfigResources:          {"ConfigResources"},
	kmsg.Produce:                      {"Topics", "Partitions"},
	kmsg.ListOffsets:                  {"Topics", "Partitions"},
	kmsg.Metadata:                     {"Topics", "Brokers"},
	kmsg.DeleteTopics:                 {"Topics"},
	kmsg.DescribeConfigs:              {"Configs"},
	kmsg.JoinGroup:                    {"Members"},
	kmsg.DescribeGroups:               {"Groups", "Members"},
	kmsg.ConsumerGroupDescribe:        {"Groups", "Members", "TopicPartitions", "Partitions", "SubscribedTopics"},
	kmsg.ConsumerGroupHeartbeat:       {"Topics", "Partitions"},
	kmsg.ListGroups:                   {"Groups"},
	kmsg.DeleteGroups:                 {"Groups"},
	kmsg.OffsetFetch:                  {"Topics", "Partitions"},
	kmsg.ListTransactions:             {"TransactionStates", "UnknownStateFilters"},
	kmsg.Fetch:                        {"Topics", "Partitions"},
	kmsg.DescribeCluster:              {"Brokers"},
	kmsg.ApiVersions:                  {"SupportedFeatures", "FinalizedFeatures"},
	kmsg.DescribeTransactions:         {"Topics", "Partitions"},
	kmsg.DescribeProducers:            {"ActiveProducers"},
	kmsg.AddPartitionsToTxn:           {"Topics", "Partitions"},
	kmsg.WriteTxnMarkers:              {"Topics", "Partitions"},

	kmsg.AlterReplicaLogDirs: {"Topics", "Partitions"},
}
