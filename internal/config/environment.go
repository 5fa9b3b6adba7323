package config

import (
	"cmp"
	"regexp"
	"strings"
)

const environmentName = "environment"

var (
	// notSetting matches what follows the prefix in variables for the JVM, for an image's
	// scripts, and from Kubernetes for a service whose name starts with kafka or klamm.
	notSetting = regexp.MustCompile(`^(VERSION|HOME|ENABLE_KRAFT|(JMX|LOG4J|TOOLS_LOG4J)_.*)$` +
		`|(^|_)(OPTS|SERVICE_HOST|SERVICE_PORT(_.*)?|PORT_\d+_(TCP|UDP|SCTP)(_.*)?)$`)
	serviceLink = regexp.MustCompile(`^(tcp|udp|sctp)://`)
	separators  = strings.NewReplacer("___", "-", "__", "_", "_", ".")
)

// FromEnv returns the settings in an environment as os.Environ gives it, strongest first: Klamm's KLAMM_NUM_PARTITIONS,
// Bitnami's KAFKA_CFG_NUM_PARTITIONS, the KAFKA_NUM_PARTITIONS of Apache's and Confluent's images, and CLUSTER_ID.
func FromEnv(environ []string) []Source {
	own, bitnami, kafka, bare := readPrefix(environ, "KLAMM_"), readPrefix(environ, "KAFKA_CFG_"), readPrefix(environ, "KAFKA_"), readPrefix(nil, "")
	for name, value := range kafka.Values {
		if strings.HasPrefix(name, "cfg.") {
			delete(kafka.Values, name)
		} else if name == "kraft.cluster.id" {
			delete(kafka.Values, name)
			bitnami.Values["cluster.id"] = value
		}
	}
	if id := lookup(environ, "CLUSTER_ID"); id != "" {
		bare.Values["cluster.id"] = id
	}
	return []Source{own, bitnami, kafka, bare}
}

func readPrefix(environ []string, prefix string) Source {
	values := map[string]string{}
	for _, pair := range environ {
		key, value, _ := strings.Cut(pair, "=")
		name, ok := strings.CutPrefix(key, prefix)
		if !ok || key == imageVariable || notSetting.MatchString(name) || strings.HasSuffix(name, "PORT") && serviceLink.MatchString(value) {
			continue
		}
		values[strings.ToLower(separators.Replace(name))] = value
	}
	return Source{Name: environmentName, Values: values}
}

func lookup(environ []string, key string) string {
	for _, pair := range environ {
		if value, ok := strings.CutPrefix(pair, key+"="); ok {
			return value
		}
	}
	return ""
}

// imageVariable is set by the Dockerfile.
const imageVariable = "KLAMM_IN_IMAGE"

// InImage reports whether the environment is that of Klamm's container image.
func InImage(environ []string) bool { return lookup(environ, imageVariable) == "true" }

// ImageDefaults returns the weakest layer in the container image. It stores and listens where the image
// that the environment was written for would, so that its volumes and ports go on working.
func ImageDefaults(environ []string) Source {
	dir := "/var/lib/kafka/data"
	if len(readPrefix(environ, "KAFKA_CFG_").Values) > 0 {
		dir = "/bitnami/kafka/data"
	}
	var listeners []string
	advertised, _ := parseListeners(lookup(environ, "KAFKA_ADVERTISED_LISTENERS")) // Load reports a bad one
	for _, l := range advertised {
		l.Host = ""
		listeners = append(listeners, l.Name+"://"+l.Addr())
	}
	return Source{Name: "the image's defaults", Values: map[string]string{
		"log.dirs": dir, "listeners": cmp.Or(strings.Join(listeners, ","), "PLAINTEXT://:9092"),
	}}
}
