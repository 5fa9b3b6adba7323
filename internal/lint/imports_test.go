package lint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const modulePath = "github.com/klamm-mq/klamm/"

// layers lists every package outside integration, from the top down. A package may import only those of later lines. Where a
// call has to go upwards, the caller declares a small interface, and package broker wires it. "~" stands for broker/internal/.
const layers = `
cmd/klamm
cmd/klamm/internal/cli broker/brokertest
cmd/klamm/internal/sourcecheck
cmd/klamm/internal/adopt
cmd/klamm/internal/kafkadir
broker
~console ~metrics ~restore
~api ~replicatest ~coord/coordtest
~schedule ~share ~delay ~mirror
~inspect
~group ~txn ~registry ~tier
~produce ~fetch ~fetcher ~scan
~coord ~link ~sharestate ~pattern ~fairshare ~group/assignor
~server
~audit ~websession
~auth
~replica ~watchdog ~traffic ~loggers
internal/remotelog
internal/objectstore/fakestore
internal/objectstore

raftmeta
raftmeta/announce raftmeta/balancer raftmeta/lifecycle
raftmeta/liveness raftmeta/quorum
raftmeta/rpc raftmeta/raftstore
raftmeta/controller
raftmeta/controller/balance raftmeta/image raftmeta/internal/notify raftmeta/internal/raftlogger

storage/delaylog storage/offline
storage
storage/manifest
storage/cleaner
storage/segment
storage/producer storage/epoch storage/filecache
storage/frame storage/vfs

internal/admin/auditlog
internal/admin/find internal/admin/recordjson
internal/admin/offsets internal/admin/queues internal/admin/balancing
internal/admin/manage
internal/admin/schedules
internal/admin/subjects
protocol/batch
protocol
protocol/bufpool protocol/peer protocol/private protocol/scram

internal/clientconfig
internal/keystore internal/kerberos
internal/schema
internal/schema/internal/avro internal/schema/internal/protobuf internal/schema/internal/jsonschema
internal/schema/internal/compat internal/schema/internal/jsontree
internal/schema/internal/limit

internal/systopic
internal/config
internal/clock internal/codec internal/format internal/health internal/lint internal/rate internal/release
internal/ocsf internal/certtest
internal/printable internal/retry internal/simnet internal/tcp internal/textfile
`

// importOrder gives each package the number of its line in layers.
type importOrder map[string]int

func newImportOrder() importOrder {
	order := importOrder{}
	for number, line := range strings.Split(strings.ReplaceAll(layers, "~", "broker/internal/"), "\n") {
		for _, pkg := range strings.Fields(line) {
			order[pkg] = number
		}
	}
	return order
}

func (o importOrder) check(importer, imported string) error {
	delayPackages := []string{"broker/internal/schedule", "broker/internal/delay", "storage/delaylog"}
	wiring := []string{"broker", "cmd/klamm/internal/adopt", "broker/internal/replicatest"}
	knowsDelays := slices.Contains(delayPackages, importer) || slices.Contains(wiring, importer)
	switch {
	case o[imported] <= o[importer]:
		return fmt.Errorf("%s may not import %s, which is not below it", importer, imported)
	case strings.HasPrefix(importer, "raftmeta") && strings.HasPrefix(imported, "storage"):
		return fmt.Errorf("%s may not import %s: metadata and records are stored apart", importer, imported)
	case slices.Contains(delayPackages, imported) && !knowsDelays:
		return fmt.Errorf("%s may not import %s: delays and schedules reach other packages through interfaces", importer, imported)
	}
	return nil
}

// Tests may import what they need, since they often wire several layers together.
func TestImportsPointDown(t *testing.T) {
	order, seen := newImportOrder(), map[string]bool{}
	for _, file := range parseRepository(t) {
		if file.isTest || strings.HasPrefix(file.dir, "integration") {
			continue
		}
		seen[file.dir] = true
		if _, listed := order[file.dir]; !listed {
			t.Fatalf("%s is new: give it a line in layers, and a place in docs/architecture.md", file.dir)
		}
		for _, spec := range file.Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			imported, isOurs := strings.CutPrefix(path, modulePath)
			if err := order.check(file.dir, imported); isOurs && err != nil {
				t.Errorf("%s: %v", file.positions.Position(spec.Pos()), err)
			}
		}
	}
	for pkg := range order {
		if !seen[pkg] {
			t.Errorf("%s is in layers, and does not exist", pkg)
		}
	}
}

func TestWrongImportsAreRefused(t *testing.T) {
	for _, pair := range [][2]string{
		{"broker/internal/replica", "broker/internal/produce"},
		{"broker/internal/group", "broker/internal/txn"},
		{"storage", "raftmeta/image"},
		{"raftmeta/raftstore", "storage/vfs"},
		{"broker/internal/api", "broker/internal/schedule"},
		{"broker", "integration/process"},
	} {
		if newImportOrder().check(pair[0], pair[1]) == nil {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}
