package config

import "testing"

const (
	bucketOnly = "remote.log.storage.system.enable=true remote.s3.endpoint=http://127.0.0.1:9000 remote.s3.bucket=b "
	withBucket = bucketOnly + "remote.s3.access.key=a remote.s3.secret.key=s "
)

func TestBucketSettings(t *testing.T) {
	for settings, want := range map[string]string{
		withBucket + "remote.s3.prefix=/a/b-1/":             "",
		withBucket + "remote.s3.prefix=a/../b":              "single slashes",
		withBucket + "remote.s3.endpoint=s3.test":           "must be a URL",
		withBucket + "remote.s3.endpoint=http://s/b":        "only a scheme",
		withBucket + "remote.s3.credentials=instance":       "takes no",
		withBucket + "remote.s3.truststore.location=ca.pem": "is not https",
		bucketOnly:           "needs remote.s3.access.key",
		"remote.s3.bucket=b": "has no effect",
		withBucket + "remote.log.storage.manager.class.name=a.B": "remote.log.storage.manager.class.name",
	} {
		_, _, err := Load(FromMap(pairs(settings)))
		failsWith(t, settings, err, want)
	}
}

func TestTieredTopicChanges(t *testing.T) {
	const on = "remote.storage.enable=true "
	for _, trial := range []struct{ broker, before, after, want string }{
		{"", "", on, "needs tiered storage on the brokers"},
		{withBucket, "", on + "local.retention.ms=1000", ""},
		{withBucket, "", on + "local.retention.ms=1000 retention.ms=999", "must not exceed retention.ms"},
		{withBucket, "", on + "local.retention.bytes=-1 retention.bytes=5", "must not exceed retention.bytes"},
		{withBucket, "", on + "local.retention.ms=1000 remote.copy.lag.ms=2000", "must not exceed the local retention"},
		{withBucket, on, on + "local.retention.ms=1000 remote.log.copy.disable=true", "must be -2"},
		{withBucket, "", on + "cleanup.policy=compact", ""},
		{withBucket, "", on + "cleanup.policy=compact local.retention.ms=1", "stays whole"},
		{withBucket, on, on + "cleanup.policy=compact", "cannot become compacted"},
		{withBucket, on, "", "remote.log.delete.on.disable=true"},
		{withBucket, on, "remote.log.delete.on.disable=true", ""},
	} {
		err := load(t, trial.broker).ValidateTopicChange(TopicChange{
			Topic: "t", Before: pairs(trial.before), After: pairs(trial.after), IsInternal: func(string) bool { return false },
		})
		failsWith(t, trial.after, err, trial.want)
	}
}
