package config

import (
	"fmt"
	"strings"
	"testing"
)

const withProviders = "KAFKA_CONFIG_PROVIDERS=env,file,dir " +
	"KAFKA_CONFIG_PROVIDERS_DIR_CLASS=" + providerPackage + "DirectoryConfigProvider " +
	"SECRET=hunter2 EMPTY= "

func providedFiles() files {
	return files{"/s/all": "k = hunter2 \r\nn=3", "/s/one": "\uFEFFhunter2\r\n"}
}

func TestPlaceholdersAreExpandedAndHidden(t *testing.T) {
	for _, text := range []string{"${env:SECRET}", "${file:ROOT/s/all:k}", "${dir:ROOT/s:one}"} {
		o := mustStart(t, providedFiles(), withProviders+saslListener+"KLAMM_NUM_PARTITIONS=${file:ROOT/s/all:n}"+
			" KLAMM_CLUSTER_SECRET="+text+" KLAMM_BROKER_RACK="+text+" KLAMM_GROUP_STREAMS_RACK_AWARE_ASSIGNMENT_TAGS="+text+
			` KLAMM_LISTENER_NAME_SASL_PLAINTEXT_PLAIN_SASL_JAAS_CONFIG=PlainLoginModule~required~user_a="`+text+`";`)
		equal(t, text, o.show(o.ClusterSecret, o.BrokerRack, o.NumPartitions, logins(o)), "hunter2 hunter2 3 [map[a:hunter2] map[]]")
		live := o.WithDynamic(pairs("max.connections=1"), nil)
		shown := fmt.Sprint(o.notes)
		for _, entries := range [][]Entry{live.DescribeBroker(1), live.DescribeGroup(nil), live.DescribeTopic(nil, 1)} {
			for _, e := range entries {
				shown += show(entries, e.Name)
			}
		}
		equal(t, text+" is shown", strings.Contains(shown, "hunter2"), false)
		equal(t, "a number", show(live.DescribeBroker(1), "num.partitions"), "3 4: num.partitions=3@4 num.partitions=1@5")
	}
}

func TestPlaceholdersThatCannotBeExpandedStopTheStart(t *testing.T) {
	const secret = withProviders + "KLAMM_CLUSTER_SECRET="
	for variables, want := range map[string]string{
		"KLAMM_CLUSTER_SECRET=${env:SECRET}":                                               "provider is not in config.providers",
		"KAFKA_CONFIG_PROVIDERS=vault":                                                     `"vault" is not supported`,
		"KAFKA_CONFIG_PROVIDERS=env KAFKA_CONFIG_PROVIDERS_ENV_CLASS=com.example.Provider": `"env" is not supported`,

		secret + "${env:UNSET}":             "not set",
		secret + "${env:EMPTY}":             "expands to nothing",
		secret + "a${env:EMPTY}":            "it is empty",
		secret + "${file:ROOT/s/all:other}": "no such key",
		secret + "${dir:ROOT/s:other}":      "no such file",
		secret + "${dir:ROOT/s:../s/one}":   "a file in that directory",
		secret + "${env:SECRET} KAFKA_CONFIG_PROVIDERS_ENV_PARAM_ALLOWLIST_PATTERN=SEC":             "allowlist.pattern",
		secret + "${file:ROOT/t/../s/all:k} KAFKA_CONFIG_PROVIDERS_FILE_PARAM_ALLOWED_PATHS=ROOT/t": "outside allowed.paths",
		secret + "${file:ROOT/s/all:k} KAFKA_CONFIG_PROVIDERS_FILE_PARAM_ALLOWED_PATHS=ROOT/s":      "",

		withProviders + "KAFKA_LISTENERS=${env:SECRET}":               "listeners: its placeholder expands to an invalid value",
		withProviders + "KAFKA_PRINCIPAL_BUILDER_CLASS=${env:SECRET}": "a principal builder",
		withProviders + "KAFKA_CONFLUENT_LICENSE=${vault:a:b}":        "",
	} {
		err := startImage(t, providedFiles(), variables).err
		failsWith(t, variables, err, want)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the secret is in the error: %v", err)
		}
	}
}

func TestStoredPlaceholdersAreNeverExpanded(t *testing.T) {
	live := mustStart(t, nil, withProviders).WithDynamic(pairs("sasl.kerberos.kinit.cmd=${env:SECRET}"), nil)
	equal(t, "described", strings.Fields(show(live.DescribeCluster(), "sasl.kerberos.kinit.cmd"))[0], "${env:SECRET}")
}
