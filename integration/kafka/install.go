// Package kafka runs Apache Kafka and its tools, as the reference that Klamm is compared with.
// It is not a supported API.
//
// It needs Maven and a JDK. The jars named by pom.xml are fetched once, into the user's cache directory. There
// is no Kafka download and no shell script: a broker or a tool is a main class on that class path. Read cluster.go first.
package kafka

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/klamm-mq/klamm/integration/process"
)

// Version is the release that pom.xml names.
const Version = "4.4.0"

//go:embed pom.xml
var pom []byte

// Distribution is Kafka's jars and the JVM that runs them.
type Distribution struct {
	Java      string
	ClassPath string
}

// Install finds a JDK and fetches Kafka unless the cache has it.
func Install(ctx context.Context) (*Distribution, error) { return InstallRelease(ctx, Version) }

// InstallRelease is Install for any release.
func InstallRelease(ctx context.Context, version string) (*Distribution, error) {
	home, err := JavaHome()
	if err != nil {
		return nil, err
	}
	jars, err := Resolve(ctx, "kafka", bytes.ReplaceAll(pom, []byte(Version), []byte(version)))
	if err != nil {
		return nil, err
	}
	return &Distribution{Java: filepath.Join(home, "bin", "java"), ClassPath: filepath.Join(jars, "*")}, nil
}

// CacheDir holds whatever the tests download.
func CacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "klamm"), err
}

// Resolve returns a directory that holds the dependencies of a Maven project, fetching them on first use.
func Resolve(ctx context.Context, name string, pom []byte) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}

	// The name holds the project's hash, so a changed version is fetched anew.
	dir := filepath.Join(cache, fmt.Sprintf("%s-%.6x", name, sha256.Sum256(pom)))
	unlock, err := process.Lock(filepath.Join(dir, "lock"))
	if err != nil {
		return "", err
	}
	defer unlock()
	jars := filepath.Join(dir, "jars")
	if _, err := os.Stat(jars); err == nil {
		return jars, nil
	}

	// The jars get their final name only once all are there, so an interrupted download is not taken for a whole one.
	if err := os.WriteFile(filepath.Join(dir, "pom.xml"), pom, 0o600); err != nil {
		return "", err
	}
	partial := jars + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory="+partial)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetch the jars of %s with Maven: %w\n%s", name, err, out)
	}
	return jars, os.Rename(partial, jars)
}

// JavaHome is $JAVA_HOME, or else the newest JDK in the places where Linux and macOS install them.
func JavaHome() (string, error) {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return home, nil
	}

	major := regexp.MustCompile(`(?m)^JAVA_VERSION="(\d+)`)
	home, newest := "", 0
	for _, pattern := range []string{"/usr/lib/jvm/*/release", "/Library/Java/JavaVirtualMachines/*/Contents/Home/release"} {
		releases, _ := filepath.Glob(pattern) // It fails only on a malformed pattern.
		for _, release := range releases {
			text, err := os.ReadFile(release)
			if err != nil {
				return "", err
			}
			if m := major.FindSubmatch(text); m != nil {
				if version, _ := strconv.Atoi(string(m[1])); version > newest {
					home, newest = filepath.Dir(release), version
				}
			}
		}
	}
	if newest < 17 {
		return "", errors.New("found no JDK 17 or later: install one, or set JAVA_HOME")
	}
	return home, nil
}

// QuickFlags trade a JVM's peak speed for a short start and little memory. They suit tests.
func QuickFlags() []string {
	return []string{"-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"}
}

// ServerFlags are those of kafka-server-start.sh, less JMX and the GC log. They suit benchmarks.
func ServerFlags() []string {
	return []string{
		"-Xmx1G", "-Xms1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
		"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
	}
}

// Command is the command line that runs one of Kafka's main classes, logging warnings and errors.
func (d *Distribution) Command(jvmFlags []string, class string, args ...string) []string {
	command := []string{d.Java, "--enable-native-access=ALL-UNNAMED", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", d.ClassPath}
	command = append(command, jvmFlags...)
	command = append(command, class)
	return append(command, args...)
}

// Tool runs a main class, such as org.apache.kafka.tools.TopicCommand, and returns its standard output.
func (d *Distribution) Tool(ctx context.Context, class string, args ...string) (string, error) {
	command := d.Command(QuickFlags(), class, args...)
	cmd := exec.Command(command[0], command[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	child, err := process.Spawn(cmd)
	if err != nil {
		return "", err
	}
	if err := child.Wait(ctx); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", class, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}
