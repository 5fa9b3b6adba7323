//go:build clients

package clients

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	kgoRun     = flag.String("kgo.run", "", "the franz-go tests to run; empty is all")
	kgoRecords = flag.Int("kgo.records", 500_000, "the records that each franz-go pipeline moves")
)

// franz-go's own tests, unchanged, at the version in go.mod.
func TestFranzGo(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "kgo.test")
	if out, err := exec.Command("go", "test", "-c", "-o", binary, "github.com/twmb/franz-go/pkg/kgo").CombinedOutput(); err != nil {
		t.Fatalf("build franz-go's tests: %v\n%s", err, out)
	}
	c := startCluster(t, 3)
	source, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/twmb/franz-go/pkg/kgo").Output()
	must(t, err)
	t.Chdir(strings.TrimSpace(string(source))) // one test reads the package's files
	suite := start(t, "franz-go's tests", []string{binary, "-test.v", "-test.timeout=1h", "-test.run=" + *kgoRun},
		"KGO_SEEDS="+c.Bootstrap(), "KGO_TEST_RF=3", fmt.Sprint("KGO_TEST_RECORDS=", *kgoRecords), "KGO_LOG_LEVEL=none")
	if err := suite.Wait(t.Context()); err != nil {
		t.Errorf("franz-go's tests: %v", err)
	}

	// A test skips itself when the broker lacks a feature, so only these may.
	maySkip := map[string]string{
		"TestIssueProduceBrokerTooOldFailsRecords": "Produce is advertised from v0, as on Kafka",
		"TestOAuthAuth":               "no listener asks for a login",
		"TestSCRAMAuth":               "no listener asks for a login",
		"TestSCRAMAuthBadCredentials": "no listener asks for a login",
	}
	outcome, counts := regexp.MustCompile(`^\s*--- (PASS|FAIL|SKIP): (\S+)`), map[string]int{}
	lines := suite.lines()
	for _, line := range lines {
		if m := outcome.FindStringSubmatch(line); m != nil {
			counts[m[1]]++
			if m[1] == "FAIL" || m[1] == "SKIP" && maySkip[m[2]] == "" {
				t.Error(line)
			}
		}
	}
	if counts["PASS"] == 0 {
		t.Error("no test passed")
	}
	t.Log(counts)
	if t.Failed() {
		t.Log(output{t, lines})
	}
}
