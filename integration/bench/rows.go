package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/protocol/batch"
)

// figures are the results of one measurement, by label.
type figures map[string]float64

// These are the labels of the figures. They are printed in the report and are the keys of the -results file, so they must not change.
const (
	rate         = "a second"
	cpu          = "CPU µs each"
	readRate     = "read a second"
	readCPU      = "CPU µs each read"
	memory       = "peak MiB"
	p50          = "p50 ms"
	p99          = "p99 ms"
	elapsed      = "ms"
	restart      = "restart ms"
	pause        = "longest pause ms"
	idleCPU      = "% of a core"
	timeGrowth   = "time over a tenth's"
	memoryGrowth = "memory over a tenth's"
	addedMemory  = "added MiB"
	speedup      = "rate over one's"
)

type measureFunc func(context.Context, *trial) (figures, error)

// row is one workload, and what is demanded of it.
type row struct {
	name, title string
	nodes       int   // This is the size of the shared cluster, or 0 if the row starts a broker of its own.
	setup       setup // This is the kind of the shared cluster.
	onDisk      bool  // The logs are on a real disk, and not on the tmpfs.
	warms       bool  // The row is part of Kafka's warm-up.
	klammOnly   bool
	kafkaTools  bool // It needs Kafka's jars even where Kafka does not run.
	mirrorMaker bool // It needs MirrorMaker's.
	measure     measureFunc
	floor       floorRow // It is zero for a row that has no floor.
	withCRC     floorRow // It is a second floor that also takes the CRC of what it sends, or zero.
	lines       []line
}

// line is one figure of a row, and its target if it has one.
type line struct {
	figure  string
	over    string  // Klamm's figure is divided by this system's. If it is empty, the figure is judged as it is.
	limit   float64 // It is 0 for a figure that has no target.
	atLeast bool    // The limit is a lower bound, and not an upper one.
}

// shown has no target. atLeast and atMost bound the ratio to Kafka's figure, and under bounds the figure itself.
func shown(figure string) line                  { return line{figure: figure, over: apache} }
func atLeast(figure string, ratio float64) line { return line{figure, apache, ratio, true} }
func atMost(figure string, ratio float64) line  { return line{figure, apache, ratio, false} }
func under(figure string, limit float64) line   { return line{figure: figure, limit: limit} }

// overFloor shows the ratio to the floor's figure.
func overFloor(figure string) line { return line{figure: figure, over: floor} }

// allRows lists the rows in the order that they run. Neighbours with the same number of nodes and the same setup share a cluster.
func allRows() []row {
	return slices.Concat([]row{{
		name: "start", title: "From exec to the first acknowledgement, empty", measure: firstAck,
		lines: []line{under(elapsed, 100), atMost(elapsed, 0.03)},
	}}, loneRows(), []row{auditRow()}, []row{cleanRow(), adoptRow()}, clusterRows(), shopRows(), scaleRows(), delayRows(),
		registryRows(), []row{searchRow(), validationRow()}, tieringRows(), mirrorRows())
}

func smallShape() shape  { return shape{records: 1, size: 100, connections: 32} }
func mediumShape() shape { return shape{records: 16, size: 1000, connections: 32} }

func loneRows() []row {
	large := shape{records: 512, size: 1000, connections: partitionCount}
	zstd := shape{records: 500, size: 100, codec: batch.Zstd, connections: partitionCount}
	synced := smallShape()
	synced.configs = map[string]string{"flush.messages": "1"}
	encrypted := mediumShape()
	encrypted.tls = true
	tenthOfMemory, nearFloor := atMost(memory, 0.1), line{cpu, floor, 1.25, false}
	rows := []row{
		{name: "franz-produce", title: "franz-go produces 1 KiB records", warms: true, measure: franzProduce,
			lines: []line{atLeast(rate, 1), shown(cpu), tenthOfMemory}},
		{name: "franz-consume", title: "franz-go consumes 1 KiB records", warms: true, measure: franzConsume,
			lines: []line{atLeast(rate, 1), shown(cpu), tenthOfMemory}},
		{name: "small", title: "Produce, one 100 B record a request", warms: true, measure: smallShape().produce,
			floor: smallShape().floor(), lines: []line{atLeast(rate, 2), atMost(cpu, 0.22), overFloor(cpu), tenthOfMemory}},
		{name: "medium", title: "Produce, batches of 16 x 1,000 B", warms: true, measure: mediumShape().produce,
			lines: []line{atLeast(rate, 1.5), atMost(cpu, 0.6), tenthOfMemory}},
		{name: "large", title: "Produce, batches of 512 x 1,000 B", warms: true, measure: large.produce,
			floor: large.floor(), lines: []line{atLeast(rate, 1.2), shown(cpu), nearFloor, tenthOfMemory}},
		{name: "zstd", title: "Produce, zstd batches of 500 x 100 B", warms: true, measure: zstd.produce,
			lines: []line{atLeast(rate, 1), shown(cpu), tenthOfMemory}},
		{name: "fsync", title: "Produce with flush.messages=1", onDisk: true, warms: true, measure: synced.produce,
			lines: []line{atLeast(rate, 5), shown(cpu), tenthOfMemory}},
		{name: "consume", title: "Consume a backlog in 1 MiB fetches", warms: true, measure: consumeBacklog(false),
			floor: floorRow{logFloor{}.serve, consumeFloor(false)}, withCRC: floorRow{serveChecked, consumeFloor(false)},
			lines: []line{
				atLeast(rate, 1.5), atMost(cpu, 0.8), nearFloor,
				{figure: rate, over: checkingFloor}, {figure: cpu, over: checkingFloor}, tenthOfMemory,
			}},
		{name: "tls", title: "Produce over TLS, batches of 16 x 1,000 B", warms: true, measure: encrypted.produce,
			floor: encrypted.floor(), lines: []line{atLeast(rate, 2.5), atMost(cpu, 0.35), overFloor(rate), overFloor(cpu), shown(memory)}},
		{name: "tls-consume", title: "Consume a backlog over TLS in 1 MiB fetches", warms: true, measure: consumeBacklog(true),
			floor: floorRow{logFloor{tls: true}.serve, consumeFloor(true)},
			lines: []line{atLeast(rate, 1.25), atMost(cpu, 0.55), overFloor(rate), overFloor(cpu), shown(memory)}},
		{name: "commits", title: "Offset commits, 32 groups", warms: true, measure: offsetCommits,
			lines: []line{atLeast(rate, 1.5), shown(cpu), tenthOfMemory}},
		{name: "transactions", title: "Transactions, 8 producers", warms: true, measure: transactions,
			lines: []line{atLeast(rate, 2), shown(cpu), tenthOfMemory}},
		{name: "share-rate", title: "16 share consumers on one partition of 16 KiB batches, no work", warms: true, measure: shareRate,
			lines: []line{atLeast(rate, 2), shown(cpu), shown(memory)}},
		{name: "latency", title: "Producer to consumer at 2,000 records/s", onDisk: true, warms: true, measure: latency,
			lines: []line{atMost(p50, 0.75), atMost(p99, 0.5), tenthOfMemory}},
		{name: "fan-out", title: "100 consumers follow 200 records/s, for each delivery", onDisk: true, warms: true, measure: fanOut,
			floor: floorRow{serveFanOut, fanOutFloor},
			lines: []line{atMost(cpu, 0.33), atMost(p99, 0.3), overFloor(cpu), overFloor(p99), shown(memory)}},
		{name: "idle", title: "CPU when idle", measure: idle, lines: []line{atMost(idleCPU, 0.1)}},
		{name: "cold", title: "Producer to consumer beside a reader of cold data", onDisk: true, warms: true,
			measure: latencyBesideColdReader, lines: []line{atMost(p99, 0.5), shown(p50), atLeast(readRate, 1)}},
		{name: "disk", title: "Produce six times the page cache to disk, batches of 16 x 1,000 B", onDisk: true, warms: true,
			measure: produceBeyondCache, floor: floorRow{logFloor{gathers: true, retention: math.MaxInt64}.serve, beyondCacheFloor},
			lines: []line{atLeast(rate, 1.2), atMost(p99, 0.5), overFloor(p99), shown(cpu), shown(memory)}},
		{name: "stalled", title: "100 consumers that stop reading", measure: stalledConsumers, lines: []line{tenthOfMemory}},
		{name: "perf-tools", title: "Kafka's perf tools, 1 KiB records", kafkaTools: true, measure: perfTools,
			lines: []line{shown(rate), shown(cpu), shown(readRate), shown(readCPU)}},
	}
	for i := range rows {
		rows[i].nodes = 1
	}
	return rows
}

func cleanRow() row {
	return row{
		name: "clean", title: "Compact 8 million 100 B records over 2 million keys", nodes: 1, setup: cleaning, onDisk: true, warms: true,
		measure: clean, floor: floorRow{serveCleaner, cleanFloor},
		lines: []line{atMost(elapsed, 0.4), atMost(cpu, 0.4), atMost(memory, 0.1), overFloor(elapsed), overFloor(cpu)},
	}
}

func clusterRows() []row {
	tenthOfMemory := atMost(memory, 0.1)
	rows := []row{
		{name: "small-3", title: "Three replicas: one 100 B record a request", warms: true, measure: smallShape().produce,
			lines: []line{atLeast(rate, 3), shown(cpu), tenthOfMemory}},
		{name: "medium-3", title: "Three replicas: batches of 16 x 1,000 B", warms: true, measure: mediumShape().produce,
			lines: []line{atLeast(rate, 2), shown(cpu), tenthOfMemory}},
		{name: "franz-produce-3", title: "Three replicas: franz-go produces 1 KiB records", warms: true, measure: franzProduce,
			lines: []line{shown(rate), shown(cpu), tenthOfMemory}},
		{name: "latency-3", title: "Three replicas: producer to consumer at 2,000 records/s", onDisk: true, warms: true, measure: latency,
			lines: []line{atMost(p50, 0.75), atMost(p99, 0.5), tenthOfMemory}},
		{name: "wide-3", title: "Three replicas: 900 partitions, one 200 B record for 50 a request", warms: true, measure: produceWide,
			floor: floorRow{serveWide, wideFloor},
			lines: []line{atLeast(rate, 7), atMost(cpu, 0.12), overFloor(rate), overFloor(cpu), shown(memory)}},
		// Freezing comes first, because a JVM that was killed is cold.
		{name: "stop-leader", title: "SIGSTOP of a leader", onDisk: true, measure: failover(leader, true),
			lines: []line{atMost(pause, 0.2)}},
		{name: "stop-leader-default", title: "SIGSTOP of a leader, with franz-go's default metadata refresh", onDisk: true,
			measure: failoverOf((*trial).newDefaultRefreshWriter, leader, true), lines: []line{shown(pause)}},
		{name: "stop-follower", title: "SIGSTOP of a follower", onDisk: true, measure: failover(follower, true),
			lines: []line{atMost(pause, 0.5)}},
		{name: "stop-controller", title: "SIGSTOP of a leader that is the controller", onDisk: true,
			measure: failover(leaderAndController, true), lines: []line{atMost(pause, 1)}},
		{name: "kill-leader", title: "kill -9 of a leader", onDisk: true, measure: failover(leader, false),
			lines: []line{atMost(pause, 0.25)}},
		{name: "kill-follower", title: "kill -9 of a follower", onDisk: true, measure: failover(follower, false),
			lines: []line{atMost(pause, 0.25)}},
		{name: "kill-controller", title: "kill -9 of a leader that is the controller", onDisk: true,
			measure: failover(leaderAndController, false), lines: []line{atMost(pause, 1)}},
	}
	for i := range rows {
		rows[i].nodes = 3
	}
	return rows
}

func scaleRows() []row {
	// Ten times the size may cost at most ten times the time and memory.
	linear := func(lines ...line) []line { return append(lines, under(timeGrowth, 10), under(memoryGrowth, 10)) }
	return []row{
		{name: "recovery", title: "From kill -9, with 2 GiB just written, to the first acknowledgement",
			measure: sizedRow(recovery).withGrowth(2 << 30), lines: linear(atMost(elapsed, 0.1))},
		{name: "partitions", title: "4,000 partitions: create and write to each", measure: sizedRow(manyPartitions).at(4000),
			lines: []line{atMost(elapsed, 0.2), atMost(restart, 0.1), atMost(memory, 0.15)}},
		{name: "connections", title: "10,000 idle connections", klammOnly: true, measure: sizedRow(manyConnections).withGrowth(10_000),
			lines: linear(under(memory, 500))},
		{name: "groups", title: "20,000 groups commit once", klammOnly: true, measure: sizedRow(manyGroups).withGrowth(20_000),
			lines: linear(shown(elapsed), shown(memory))},
		{name: "scrape", title: "A scrape of 5,000 topics and 20,000 groups", klammOnly: true, measure: scrapeMany,
			lines: []line{under(elapsed, 200), shown(memory)}},
		{name: "partitions-50k", title: "50,000 partitions: create and write to each", klammOnly: true,
			measure: sizedRow(manyPartitions).withGrowth(50_000), floor: floorRow{measure: sizedRow(restartFloor).at(50_000)},
			lines: linear(shown(elapsed), under(restart, 2000), overFloor(restart), under(memory, 500))},
	}
}

func delayRows() []row {
	return []row{
		{name: "schedule", title: "Lateness at 5,000 due records/s for 30 s, as a million more are written", klammOnly: true,
			measure: scheduleLateness, lines: []line{
				shown(p50), under(p99, 50), under(loadP99, 50), shown(loadTime), under(lookUp, 50), under(addedMemory, 100),
				under(restart, 500),
			}},
		{name: "share", title: "16 share consumers on one partition of 1 MB batches, 5 ms a record", klammOnly: true,
			measure: shareSpeedup, lines: []line{shown(rate), {figure: speedup, limit: 12, atLeast: true}}},
	}
}

func rowNames() string {
	var names []string
	for _, r := range allRows() {
		names = append(names, r.name)
	}
	return strings.Join(names, ", ")
}

func selectRows(list string) ([]row, error) {
	all := allRows()
	if list == "" {
		return all, nil
	}
	var rows []row
	for name := range strings.SplitSeq(strings.ToLower(list), ",") {
		i := slices.IndexFunc(all, func(r row) bool { return r.name == strings.TrimSpace(name) })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; the rows are %s", name, rowNames())
		}
		rows = append(rows, all[i])
	}
	return rows, nil
}
