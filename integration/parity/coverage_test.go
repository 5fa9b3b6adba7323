//go:build parity

package parity

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const absent = "(absent)"

// coverage is what has been compared.
type coverage struct {
	mu         sync.Mutex
	advertised map[kmsg.Key]kmsg.ApiVersionsResponseApiKey
	succeeded  map[apiVersion]bool
	failed     map[apiVersion]bool
	errors     map[apiError]bool
	excused    map[*regexp.Regexp]bool
	steps      int
}

type apiVersion struct {
	key     kmsg.Key
	version int16
}

type apiError struct {
	key  kmsg.Key
	code int16
}

func newCoverage() *coverage {
	return &coverage{
		advertised: map[kmsg.Key]kmsg.ApiVersionsResponseApiKey{}, succeeded: map[apiVersion]bool{}, failed: map[apiVersion]bool{},
		errors: map[apiError]bool{}, excused: map[*regexp.Regexp]bool{},
	}
}

func (c *coverage) expect(advertised map[kmsg.Key]kmsg.ApiVersionsResponseApiKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(c.advertised, advertised)
}

func (c *coverage) add(st step) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.steps++
	if len(st.outcomes()) == 0 {
		c.succeeded[apiVersion{st.key, st.version}] = true
	}
	for _, code := range st.codes {
		c.failed[apiVersion{st.key, st.version}], c.errors[apiError{st.key, code}] = true, true
	}
}

// unintended lists the fields in which two replies differ without a reason in the list of intended differences.
func (c *coverage) unintended(kafka, klamm step) (differences []string) {
	paths := maps.Clone(kafka.fields)
	maps.Copy(paths, klamm.fields)
	if kafka.closed != klamm.closed {
		paths = fields{"connection": ""}
	}
	lacking := "\x00" // an element that only one side has; its fields need no mention
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		want, got := cmp.Or(kafka.fields[path], absent), cmp.Or(klamm.fields[path], absent)
		if want == got || strings.HasPrefix(path, lacking) || elementsDiffer(path, kafka.fields, klamm.fields) {
			continue
		}
		if want == absent || got == absent {
			lacking = path + "."
		}
		line := fmt.Sprintf("%s: Kafka %s, Klamm %s", path, want, got)
		if pattern := excuse(kafka.key.Name() + " " + kafka.label + ": " + line); pattern != nil {
			c.mu.Lock()
			c.excused[pattern] = true
			c.mu.Unlock()
		} else {
			differences = append(differences, line)
		}
	}
	return differences
}

// elementsDiffer tells whether path is a list with an element that only one side has, which is reported by itself.
func elementsDiffer(path string, a, b fields) bool {
	for _, sides := range [][2]fields{{a, b}, {b, a}} {
		for p, value := range sides[0] {
			if value == "present" && sides[1][p] == "" && strings.HasPrefix(p, path+"[") && !strings.Contains(p[len(path):], "].") {
				return true
			}
		}
	}
	return false
}

// infallibleUpTo has the versions whose replies hold no error that a client can provoke.
var infallibleUpTo = map[kmsg.Key]int16{
	kmsg.ListGroups: 5, kmsg.ApiVersions: 2, kmsg.DescribeCluster: 0, kmsg.ListTransactions: 1, kmsg.DescribeLogDirs: 2,
}

// tokenAPIs never succeed, since neither side issues delegation tokens.
var tokenAPIs = []kmsg.Key{kmsg.CreateDelegationToken, kmsg.RenewDelegationToken, kmsg.ExpireDelegationToken, kmsg.DescribeDelegationToken}

// check fails unless each advertised version was compared both on success and on an error code. A closed connection
// does not count, since any request can get that.
func (c *coverage) check(t *testing.T) {
	served := side{advertised: c.advertised}
	versions := 0
	for _, key := range served.keys() {
		var neverSucceeded, neverFailed []int16
		for v := served.first(key); v <= c.advertised[key].MaxVersion; v++ {
			versions++
			if !c.succeeded[apiVersion{key, v}] && !slices.Contains(tokenAPIs, key) {
				neverSucceeded = append(neverSucceeded, v)
			}
			if last, ok := infallibleUpTo[key]; !c.failed[apiVersion{key, v}] && (!ok || v > last) {
				neverFailed = append(neverFailed, v)
			}
		}
		if len(neverSucceeded)+len(neverFailed) > 0 {
			t.Errorf("%s never succeeded at versions %v, and never failed at %v", key.Name(), neverSucceeded, neverFailed)
		}
	}
	for _, d := range intended {
		for _, pattern := range d.lines {
			if !c.excused[pattern] {
				t.Errorf("no scenario shows this intended difference: %s", pattern)
			}
		}
	}
	fmt.Printf("compared %d steps: %d versions of %d APIs, and %d pairs of API and error\n",
		c.steps, versions, len(c.advertised), len(c.errors))
}
