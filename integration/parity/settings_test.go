//go:build parity

package parity

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/internal/config"
)

// obeyedOnlyAtStart matches the settings that Kafka can alter live, and that Klamm obeys at the start and refuses after it.
var obeyedOnlyAtStart = regexp.MustCompile(`^(listeners|listener\.security\.protocol\.map|sasl\.(enabled\.mechanisms|jaas\.config)|` +
	`sasl\.kerberos\.(principal\.to\.local\.rules|service\.name)|` +
	`ssl\.(cipher\.suites|client\.auth|enabled\.protocols|endpoint\.identification\.algorithm|key\.password|(key|trust)store\..*))$`)

// TestEverySettingOfKafka asks Kafka's jars for their settings. Each must have a row in Klamm's tables, and its default
// must be taken wherever Kafka takes it.
func TestEverySettingOfKafka(t *testing.T) {
	d, err := kafka.Install(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	listing, err := d.Tool(t.Context(), filepath.Join("testdata", "Settings.java"))
	if err != nil {
		t.Fatal(err)
	}
	b := config.Defaults()
	resources := map[string]struct {
		kind     kmsg.ConfigResourceType
		validate func(map[string]string) error
	}{"broker": {brokerResource, b.ValidateBroker}, "topic": {topicResource, b.ValidateTopic}, "group": {groupResource, b.ValidateGroup}}
	seen := map[string]int{}
	for line := range strings.Lines(listing) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		resource, name, isLive, hasDefault := resources[fields[0]], fields[1], fields[2] == "true", len(fields) > 3
		seen[fields[0]]++
		if !config.IsKnown(resource.kind, name) {
			t.Errorf("the %s setting %s is in none of the tables of internal/config", fields[0], name)
			continue
		}
		values := map[string]string{name: "1"}
		if hasDefault {
			values[name] = fields[3]
		}
		if _, _, err := config.Load(config.FromMap(values)); err != nil && hasDefault && resource.kind == brokerResource {
			t.Errorf("Kafka's default of %s stops the start: %v", name, err)
		}
		err := resource.validate(values)
		isFixed := err != nil && strings.Contains(err.Error(), "cannot be changed")
		if isFixed != (!isLive || obeyedOnlyAtStart.MatchString(name)) || err != nil && !isFixed && hasDefault {
			t.Errorf("the %s setting %s: Kafka can alter it: %v; altering it to %q gives: %v", fields[0], name, isLive, values[name], err)
		}
	}
	if seen["broker"] < 300 || seen["topic"] < 30 || seen["group"] < 20 {
		t.Errorf("the jars listed too few settings: %v", seen)
	}
}

// TestPropertiesAsJavaReadsThem gives both parsers every short text made of the characters that mean something in the format.
func TestPropertiesAsJavaReadsThem(t *testing.T) {
	d, err := kafka.Install(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	listing, err := d.Tool(t.Context(), filepath.Join("testdata", "ReadProperties.java"))
	if err != nil {
		t.Fatal(err)
	}
	path, count := filepath.Join(t.TempDir(), "server.properties"), 0
	for line := range strings.Lines(listing) {
		fields := strings.Split(strings.NewReplacer("N", "\n", "R", "\r").Replace(strings.TrimSuffix(line, "\n")), "|")
		if err := os.WriteFile(path, []byte(fields[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		want := map[string]string{}
		for i := 1; i < len(fields); i += 2 {
			want[fields[i]] = fields[i+1]
		}
		got, err := config.FromFile(path)
		// No setting has an empty name, and Java makes one up for a lone backslash at the end.
		delete(want, "")
		delete(got.Values, "")
		if err != nil || !maps.Equal(got.Values, want) {
			t.Fatalf("%q: got %q (%v), and Java %q", fields[0], got.Values, err, want)
		}
		count++
	}
	if count < 4000 {
		t.Errorf("Java read only %d texts", count)
	}
}
