//go:build testcontainers

package testcontainers

import (
	"slices"
	"testing"
	"time"
)

// BenchmarkStart measures the time from a module's start() to the first acknowledged record, on a topic that the write creates.
//
//	record-ms   the median of that time
//	start-ms    the median until start() returned
//	empty-ms    the same for an image that has no broker and is ready at once, which leaves Docker, the scripts and the module's polling
//	first-ms    the time to the record for the first container of a process, which also loads the module and the client
//
// The row docker is docker run alone, with a published port.
func BenchmarkStart(b *testing.B) {
	const emptyImage = "klamm-test-empty:8.0.0"
	run(b, "docker", "build", "--build-arg", "IMAGE="+image, "-t", emptyImage, "integration/testcontainers/testdata/empty")
	b.Cleanup(func() { run(b, "docker", "image", "rm", emptyImage) })

	b.Run("docker", func(b *testing.B) {
		var times []float64
		for b.Loop() {
			begin := time.Now()
			id := run(b, "docker", "run", "--detach", "--no-healthcheck", "--publish", "127.0.0.1::9092", emptyImage)
			times = append(times, time.Since(begin).Seconds()*1000)
			run(b, "docker", "rm", "--force", id)
		}
		report(b, map[string][]float64{"empty-ms": times})
	})

	for _, row := range []struct {
		name, language string
		options, env   []string
	}{
		{name: "java", language: "java"},
		{name: "go", language: "go"},
		{name: "node", language: "node"},
		{name: "node-health-check", language: "node", options: []string{"health"}},
		{name: "python", language: "python"},
		{name: "python-polling-50ms", language: "python", env: []string{"TC_POOLING_INTERVAL=0.05", "TC_MAX_TRIES=2400"}},
	} {
		b.Run(row.name, func(b *testing.B) {
			d := startDriver(b, row.language, row.env...)
			measure := func(request ...string) started {
				defer d.stop(b)
				return d.start(b, append(request, row.options...)...)
			}
			times := map[string][]float64{"first-ms": {measure(image).firstWriteMs}}
			for b.Loop() {
				c := measure(image)
				times["record-ms"] = append(times["record-ms"], c.firstWriteMs)
				times["start-ms"] = append(times["start-ms"], c.startMs)
				times["empty-ms"] = append(times["empty-ms"], measure(emptyImage, "empty").startMs)
			}
			report(b, times)
		})
	}
}

// report gives the median of each metric. It drops the time for each round, which includes stopping the containers.
func report(b *testing.B, times map[string][]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, values := range times {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}
