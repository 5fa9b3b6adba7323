package config

import (
	"slices"
	"strings"
)

// A treatment says what Klamm does with one of the images' variables.
type treatment uint8

const (
	renamed  treatment = iota // It gives its value to settings, and wins over their own KAFKA_ variables.
	fallback                  // It gives its value to settings, but their own KAFKA_ variables win.
	read                      // Code in this package reads it by name and obeys it.
	ignored                   // It is named in one log line.
	forJVM                    // It is named only in the image, since a developer's shell has these for other programs.
	refused                   // It stops the start.
)

// An imageVariable is a variable that an image's start script reads, other than KAFKA_ or KAFKA_CFG_ and a setting's name.
type imageVariable struct {
	name      string
	images    string // the images that have it, as the initials A (Apache), B (Bitnami) and C (Confluent)
	treatment treatment
	settings  []string // those that it gives its value to
	help      string
}

// imageVariables holds every such variable of apache/kafka, bitnami/kafka and confluentinc/cp-kafka. It is never written.
var imageVariables = slices.Concat(
	renames("B", fallback, "KAFKA_KRAFT_CLUSTER_ID", "cluster.id"),
	renames("AC", fallback, "CLUSTER_ID", "cluster.id"),
	variables("AC", read, "Name the stores in `/etc/kafka/secrets`.", "KAFKA_SSL_KEYSTORE_FILENAME KAFKA_SSL_TRUSTSTORE_FILENAME"),
	variables("AC", read, "Name the files in `/etc/kafka/secrets` that hold their passwords.",
		"KAFKA_SSL_KEY_CREDENTIALS KAFKA_SSL_KEYSTORE_CREDENTIALS KAFKA_SSL_TRUSTSTORE_CREDENTIALS"),
	variables("ABC", read, "`-Djava.security.auth.login.config` names the JAAS file. With TLS, "+
		"`-Dcom.sun.net.ssl.checkRevocation=true` stops the start. Other options have no effect.",
		strings.Join(javaOptionVariables(), " ")),

	renames("B", renamed, "KAFKA_TLS_CLIENT_AUTH", clientAuthSetting),
	renames("B", renamed, "KAFKA_TLS_TRUSTSTORE_FILE", "ssl.truststore.location"),
	renames("B", renamed, "KAFKA_CERTIFICATE_PASSWORD", "ssl.key.password", "ssl.keystore.password", "ssl.truststore.password"),
	renames("B", fallback, "KAFKA_LOGS_DIRS", "log.dirs"),
	renames("B", fallback, "KAFKA_SEGMENT_BYTES", "log.segment.bytes"),
	renames("B", fallback, "KAFKA_MAX_MESSAGE_BYTES", "message.max.bytes"),
	variables("B", read, "Picks `kafka.keystore.jks`, or `.pem` and `.key`, in the mounted `certs`.", "KAFKA_TLS_TYPE"),
	variables("B", read, "Users of PLAIN, and the first users of SCRAM.",
		"KAFKA_CLIENT_USERS KAFKA_CLIENT_PASSWORDS KAFKA_BROKER_USER KAFKA_BROKER_PASSWORD"),
	variables("B", read, "One more user, on the inter-broker listener.", "KAFKA_INTER_BROKER_USER KAFKA_INTER_BROKER_PASSWORD"),
	variables("B", read, "The first voters.", "KAFKA_INITIAL_CONTROLLERS"),
	variables("B", read, "Replaces `/bitnami/kafka/config`.", "KAFKA_MOUNTED_CONF_DIR"),
	variables("B", read, "`no` stops a broker that has neither TLS nor SASL.", "ALLOW_PLAINTEXT_LISTENER"),

	variables("B", refused, "runs a command, and Klamm has no shell; set the value itself",
		"KAFKA_NODE_ID_COMMAND KAFKA_BROKER_ID_COMMAND BROKER_ID_COMMAND KAFKA_CONTROLLER_QUORUM_VOTERS_COMMAND"),

	variables("B", ignored, "`cluster.secret` takes their place.", "KAFKA_CONTROLLER_USER KAFKA_CONTROLLER_PASSWORD"),
	variables("B", ignored, "For ZooKeeper.", `
		KAFKA_ZOOKEEPER_PROTOCOL KAFKA_ZOOKEEPER_USER KAFKA_ZOOKEEPER_PASSWORD KAFKA_ZOOKEEPER_TLS_TYPE KAFKA_ZOOKEEPER_TLS_VERIFY_HOSTNAME
		KAFKA_ZOOKEEPER_TLS_KEYSTORE_PASSWORD KAFKA_ZOOKEEPER_TLS_TRUSTSTORE_PASSWORD KAFKA_ZOOKEEPER_TLS_TRUSTSTORE_FILE
		KAFKA_ZOOKEEPER_CONNECT_TIMEOUT_MS KAFKA_ZOOKEEPER_BOOTSTRAP_SCRAM_USERS`),
	variables("B", ignored, "For the image's own tools, or for formatting.", `
		KAFKA_CLIENT_LISTENER_NAME KAFKA_CLIENT_LISTENER KAFKA_CLIENT_SASL_MECHANISM KAFKA_CFG_MAX_REQUEST_SIZE
		KAFKA_CFG_MAX_PARTITION_FETCH_BYTES KAFKA_SKIP_KRAFT_STORAGE_INIT KAFKA_KRAFT_BOOTSTRAP_SCRAM_USERS KAFKA_ENABLE_KRAFT`),
	variables("ABC", ignored, "The scripts overwrite or only check these.", `
		KAFKA_BASE_DIR KAFKA_VOLUME_DIR KAFKA_DATA_DIR KAFKA_DATA_DIRS KAFKA_CONF_DIR KAFKA_CONF_FILE KAFKA_CERTS_DIR KAFKA_INITSCRIPTS_DIR
		KAFKA_PID_FILE KAFKA_DAEMON_USER KAFKA_DAEMON_GROUP KAFKA_HOST KAFKA_ADVERTISED_HOST KAFKA_SSL_KEY_CREDENTIALS_LOCATION
		KAFKA_SSL_KEYSTORE_CREDENTIALS_LOCATION KAFKA_SSL_TRUSTSTORE_CREDENTIALS_LOCATION`),
	variables("ABC", forJVM, "For the JVM and its logs.", `
		KAFKA_VERSION KAFKA_HOME KAFKA_DEBUG KAFKA_GC_LOG_OPTS KAFKA_JMX_PORT KAFKA_JMX_HOSTNAME JMX_PORT KAFKA_LOG4J_OPTS
		KAFKA_LOG4J_LOGGERS KAFKA_LOG4J_ROOT_LOGLEVEL KAFKA_TOOLS_LOG4J_LOGLEVEL LOG_DIR BITNAMI_DEBUG`),
)

// javaOptionVariables hold options of the JVM, weakest first.
func javaOptionVariables() []string {
	return []string{
		"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "KAFKA_HEAP_OPTS", "KAFKA_JVM_PERFORMANCE_OPTS", "KAFKA_JMX_OPTS", "EXTRA_ARGS",
		"KAFKA_OPTS", "_JAVA_OPTIONS",
	}
}

// variables returns a row for each of the names, which white space separates.
func variables(images string, t treatment, help, names string) (rows []imageVariable) {
	for name := range strings.FieldsSeq(names) {
		rows = append(rows, imageVariable{name: name, images: images, treatment: t, help: help})
	}
	return rows
}

// renames returns the row of a variable that is another name for one or more settings.
func renames(images string, t treatment, name string, settings ...string) []imageVariable {
	help := "Sets `" + strings.Join(settings, "`, `") + "`."
	return []imageVariable{{name: name, images: images, treatment: t, settings: settings, help: help}}
}

// findImageVariable returns nil if no image's script reads the variable.
func findImageVariable(name string) *imageVariable {
	i := slices.IndexFunc(imageVariables, func(v imageVariable) bool { return v.name == name })
	if i < 0 {
		return nil
	}
	return &imageVariables[i]
}
