package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/format"
)

// RemoteStorageEnable is the topic setting that sends a topic's records to the bucket.
const RemoteStorageEnable = "remote.storage.enable"

// asTotalRetention is the value of a local retention setting that follows the topic's total retention.
const asTotalRetention = -2

// Remote holds a broker's settings for tiered storage.
type Remote struct {
	Enable      bool   `config:"remote.log.storage.system.enable"`
	Endpoint    string `config:"remote.s3.endpoint"`
	Bucket      string `config:"remote.s3.bucket"`
	Prefix      string `config:"remote.s3.prefix"`
	Region      string `config:"remote.s3.region"`
	Credentials string `config:"remote.s3.credentials"` // "static" or "instance"
	AccessKey   string `config:"remote.s3.access.key"`
	SecretKey   string `config:"remote.s3.secret.key"`
	Truststore  string `config:"remote.s3.truststore.location"`

	SnapshotInterval time.Duration `config:"remote.snapshot.interval.ms"`
	DeleteDelay      time.Duration `config:"remote.delete.delay.ms"`
	CacheBytes       int64         `config:"remote.cache.bytes"`

	CopierThreads         int           `config:"remote.log.manager.copier.thread.pool.size"`
	ReaderThreads         int           `config:"remote.log.reader.threads"`
	ReaderMaxPendingTasks int           `config:"remote.log.reader.max.pending.tasks"`
	FetchMaxWait          time.Duration `config:"remote.fetch.max.wait.ms"`
	ListOffsetsTimeout    time.Duration `config:"remote.list.offsets.request.timeout.ms"`
	FollowFromTieredEnd   bool          `config:"follower.fetch.last.tiered.offset.enable"`
}

// TopicRemote holds a topic's settings for tiered storage.
type TopicRemote struct {
	Enable         bool          `config:"remote.storage.enable"`
	CopyDisable    bool          `config:"remote.log.copy.disable"`
	UploadInterval time.Duration `config:"remote.upload.interval.ms"`

	// These four have Kafka's negative values. Topic.LocalRetention and Topic.CopyLag resolve them.
	LocalRetentionMs    int64 `config:"local.retention.ms"`
	LocalRetentionBytes int64 `config:"local.retention.bytes"`
	CopyLagMs           int64 `config:"remote.copy.lag.ms"`
	CopyLagBytes        int64 `config:"remote.copy.lag.bytes"`
}

// StaysLocal reports whether every replica needs the whole log, so that the bucket can only hold a copy of it.
func (t *Topic) StaysLocal() bool { return t.Compact || t.ScheduleTarget != "" }

// LocalRetention returns the age and the size beyond which a tiered log's uploaded segments leave the disk. Negative is no limit.
func (t *Topic) LocalRetention() (age time.Duration, bytes int64) {
	age, bytes = t.Retention, t.RetentionBytes
	if t.Remote.CopyDisable {
		return age, bytes
	}
	if t.Remote.LocalRetentionMs != asTotalRetention {
		age = duration(t.Remote.LocalRetentionMs, time.Millisecond)
	}
	if t.Remote.LocalRetentionBytes != asTotalRetention {
		bytes = t.Remote.LocalRetentionBytes
	}
	return age, bytes
}

// CopyLag returns the age or the size that records are to reach before they are uploaded. Negative is no limit. If the topic asks
// for no lag, lags is false.
func (t *Topic) CopyLag() (age time.Duration, bytes int64, lags bool) {
	age, bytes = t.LocalRetention()
	if t.Remote.CopyLagMs >= 0 {
		age = duration(t.Remote.CopyLagMs, time.Millisecond)
	}
	if t.Remote.CopyLagBytes >= 0 {
		bytes = t.Remote.CopyLagBytes
	}
	return age, bytes, t.Remote.CopyLagMs != 0 && t.Remote.CopyLagBytes != 0
}

// remoteRows are the broker's settings for tiered storage.
func remoteRows() []*setting {
	return []*setting{
		row("remote.log.storage.system.enable", boolean, "false", unbounded, static).
			withHelp("Whether the cluster keeps records and a backup of its metadata in the bucket of remote.s3.bucket."),
		row("remote.s3.endpoint", text, none, parsedBy("an http or https URL", ParseEndpoint), static).
			withHelp("URL of the object store, such as https://s3.eu-west-1.amazonaws.com."),
		row("remote.s3.bucket", text, none, unbounded, static).
			withHelp("Bucket, which must exist."),
		row("remote.s3.prefix", text, none, parsedBy("names with slashes between them", parsePrefix), static).
			withHelp("Path within the bucket under which the cluster keeps its objects."),
		row("remote.s3.region", text, none, unbounded, static).
			withHelp("Region that requests are signed for. Unset: the one in an Amazon endpoint, or else us-east-1."),
		row("remote.s3.credentials", text, "static", oneOf("static", "instance"), static).
			withHelp("Where the keys come from: the two settings, or the role of the cloud's instance, task or pod."),
		row("remote.s3.access.key", password, none, unbounded, static).
			withHelp("Access key ID for the bucket."),
		row("remote.s3.secret.key", password, none, unbounded, static).
			withHelp("Secret access key for the bucket."),
		row("remote.s3.truststore.location", text, none, unbounded, static).
			withHelp("PEM file with the authorities that sign an https endpoint's certificate. Unset: the system's."),
		row("remote.snapshot.interval.ms", long, "60000", atLeast(100), dynamic).withFormatItem(format.TieredStorage).
			withHelp("How often the metadata is copied to the bucket, if it has changed."),
		row("remote.delete.delay.ms", long, "3600000", atLeast(0), dynamic).withFormatItem(format.TieredStorage).
			withHelp("Least time that deleted records and topics stay in the bucket."),
		row("remote.cache.bytes", long, "1073741824", atLeast(1), dynamic).withFormatItem(format.TieredStorage).
			withHelp("Disk space for records that were read from the bucket. Fast readers get as much memory, up to 64 MiB."),
		row("remote.log.manager.copier.thread.pool.size", integer, "10", atLeast(1), dynamic).withFormatItem(format.TieredStorage).
			withHelp("Partitions that a broker uploads at once."),
		row("remote.log.reader.threads", integer, "10", atLeast(1), dynamic).withFormatItem(format.TieredStorage).
			withHelp("Downloads that a broker runs at once."),
		row("remote.log.reader.max.pending.tasks", integer, "100", atLeast(1), static).
			withHelp("Downloads that may wait for their turn. Further readers wait without one."),
		row("remote.fetch.max.wait.ms", integer, "500", atLeast(1), dynamic).withFormatItem(format.TieredStorage).
			withHelp("How long a fetch that has no records waits for the bucket, even if it asked for a shorter wait."),
		row("remote.list.offsets.request.timeout.ms", long, "30000", atLeast(1), dynamic).withFormatItem(format.TieredStorage).
			withHelp("How long a lookup of a time waits for the bucket, unless the request says."),
		row("follower.fetch.last.tiered.offset.enable", boolean, "true", unbounded, dynamic).withFormatItem(format.TieredStorage).
			withHelp("Whether a new replica copies only what is not in the bucket yet. If false, it copies all of its leader's disk."),
	}
}

// topicRemoteRows are a topic's settings for tiered storage.
func topicRemoteRows() []*setting {
	return []*setting{
		row(RemoteStorageEnable, boolean, "false", unbounded, static).
			withHelp("Whether the topic's records are uploaded to the bucket."),
		row("remote.log.copy.disable", boolean, "false", unbounded, static).
			withHelp("Whether uploads are stopped. What is in the bucket stays readable."),
		row("remote.log.delete.on.disable", boolean, "false", unbounded, static).
			withHelp("Must be true to turn remote.storage.enable off, which deletes the records that only the bucket has."),
		row("local.retention.ms", long, "-2", atLeast(-2), dynamic).
			withHelp("Age at which an uploaded segment leaves the brokers' disks; -2 is retention.ms.").
			withSynonyms("log.local.retention.ms"),
		row("local.retention.bytes", long, "-2", atLeast(-2), dynamic).
			withHelp("Size of a partition on disk above which its oldest uploaded segments go; -2 is retention.bytes.").
			withSynonyms("log.local.retention.bytes"),
		row("remote.upload.interval.ms", long, "300000", atLeast(1), dynamic).withFormatItem(format.TieredStorage).
			withHelp("Longest time that a record waits for its upload.").
			withSynonyms("remote.upload.interval.ms"),
		row("remote.copy.lag.ms", long, "0", atLeast(-1), dynamic).
			withHelp("Unless 0, puts uploads off until records are this old; -1 is the local retention time.").
			withSynonyms("log.remote.copy.lag.ms"),
		row("remote.copy.lag.bytes", long, "-1", atLeast(-1), dynamic).
			withHelp("Ends the wait of remote.copy.lag.ms once so many bytes wait; -1 is the local retention size.").
			withSynonyms("log.remote.copy.lag.bytes"),
	}
}

// ParseEndpoint parses remote.s3.endpoint.
func ParseEndpoint(value string) (*url.URL, error) {
	endpoint, err := url.Parse(value)
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Hostname() == "" {
		return nil, errors.New("must be a URL such as https://s3.eu-west-1.amazonaws.com")
	}
	if strings.Trim(endpoint.Path, "/") != "" || endpoint.RawQuery != "" || endpoint.User != nil {
		return nil, errors.New("must have only a scheme, a host and a port; the bucket and the keys have settings of their own")
	}
	return endpoint, nil
}

// parsePrefix keeps to the characters that S3 calls safe, and leaves room for the rest of a key within its 1,024 bytes.
func parsePrefix(value string) (string, error) {
	const maxPrefixBytes = 512
	prefix := strings.Trim(value, "/")
	if prefix == "" {
		return "", nil
	}
	safe := regexp.MustCompile(`^[A-Za-z0-9_.=-]+$`)
	isBad := func(name string) bool { return !safe.MatchString(name) || strings.Trim(name, ".") == "" }
	if len(prefix) > maxPrefixBytes || slices.ContainsFunc(strings.Split(prefix, "/"), isBad) {
		return "", fmt.Errorf("must be at most %d bytes of letters, digits and _.=-, with single slashes between them", maxPrefixBytes)
	}
	return prefix, nil
}

// CheckBucket says what is missing to reach the bucket, or returns nil.
func (r *Remote) CheckBucket() error {
	hasKeys, hasAnyKey := r.AccessKey != "" && r.SecretKey != "", r.AccessKey != "" || r.SecretKey != ""
	switch {
	case r.Endpoint == "" || r.Bucket == "":
		return errors.New("tiered storage needs remote.s3.endpoint and remote.s3.bucket")
	case r.Credentials == "static" && !hasKeys:
		return errors.New("tiered storage needs remote.s3.access.key and remote.s3.secret.key, or else remote.s3.credentials=instance")
	case r.Credentials == "instance" && hasAnyKey:
		return errors.New("remote.s3.credentials=instance takes no remote.s3.access.key or remote.s3.secret.key")
	case r.Truststore != "" && strings.HasPrefix(strings.ToLower(r.Endpoint), "http:"):
		return errors.New("remote.s3.truststore.location has no effect, since remote.s3.endpoint is not https")
	}
	return nil
}

// checkRemote keeps a broker from starting if its operator would wrongly believe that it has a bucket.
func (b *Broker) checkRemote() error {
	if b.Remote.Enable {
		return b.Remote.CheckBucket()
	}
	if b.Remote.Bucket != "" && !b.IsSet("remote.log.storage.system.enable") {
		return errors.New("remote.s3.bucket has no effect without remote.log.storage.system.enable=true")
	}
	return nil
}

// checkRemoteChange applies Kafka's rules for a tiered topic, except that one which stays local may have a copy in the bucket.
func (b *Broker) checkRemoteChange(change TopicChange) error {
	wasEnabled, isEnabled := isTrue(change.Before[RemoteStorageEnable]), isTrue(change.After[RemoteStorageEnable])
	if !isEnabled {
		if wasEnabled && !isTrue(change.After["remote.log.delete.on.disable"]) {
			return errors.New("turning remote.storage.enable off deletes the records that only the bucket has, so it needs " +
				"remote.log.delete.on.disable=true; to stop uploading and keep them, set remote.log.copy.disable=true instead")
		}
		return nil
	}

	after := b.Topic(change.After)
	switch {
	case !b.Remote.Enable:
		return errors.New("remote.storage.enable needs tiered storage on the brokers, which remote.log.storage.system.enable turns on")
	case change.IsInternal(change.Topic):
		return fmt.Errorf("%s is an internal topic, for which the brokers decide what goes to the bucket", change.Topic)
	case after.StaysLocal() && wasEnabled && !b.Topic(change.Before).StaysLocal():
		return errors.New("a tiered topic cannot become compacted or a schedule, since its older records are only in the bucket")
	case after.StaysLocal():
		return checkNoLocalRetention(change.After)
	}
	return b.checkLocalRetention(change.After)
}

func checkNoLocalRetention(overrides map[string]string) error {
	for _, name := range []string{"local.retention.ms", "local.retention.bytes"} {
		if value, set := overrides[name]; set && toInt(strings.TrimSpace(value)) != asTotalRetention {
			return fmt.Errorf("a compacted topic or a schedule stays whole on every replica, so it cannot have %s", name)
		}
	}
	return nil
}

// checkLocalRetention checks that the lag lies within the local retention, and that within the total one.
func (b *Broker) checkLocalRetention(overrides map[string]string) error {
	for _, unit := range []string{"ms", "bytes"} {
		value := func(name string) int64 { return toInt(b.effectiveValue(topicTable.find(name+unit), overrides)) }
		total, local, lag := value("retention."), value("local.retention."), value("remote.copy.lag.")
		if local == asTotalRetention {
			local = total
		}
		switch {
		case total >= 0 && (local < 0 || local > total):
			return fmt.Errorf("local.retention.%[1]s (%[2]d) must not exceed retention.%[1]s (%[3]d)", unit, local, total)
		case local != total && isTrue(overrides["remote.log.copy.disable"]):
			return fmt.Errorf("with remote.log.copy.disable, local.retention.%[1]s must be -2 or equal to retention.%[1]s", unit)
		case local >= 0 && lag > local:
			return fmt.Errorf("remote.copy.lag.%[1]s (%[2]d) must not exceed the local retention (%[3]d)", unit, lag, local)
		}
	}
	return nil
}

// Location names the bucket and the prefix. It leaves out the endpoint, since brokers may reach one store at different addresses.
func (r *Remote) Location() string {
	return strings.TrimSuffix(r.Bucket+"/"+strings.Trim(r.Prefix, "/"), "/")
}
