// Command bench measures Klamm beside Apache Kafka, as docs/performance.md describes. It needs Linux, and root.
// It is not a supported API.
//
// A row is one workload with its targets, and one entry of the table in that document. A system is Klamm or Kafka. A trial is one
// measurement of one row on one system, and yields figures. Each row has several rounds, in which the systems take turns, and the
// report gives the medians.
//
// The comparison is kept fair by these rules:
//   - Both systems run as real processes on the same machine, and get the same requests.
//   - All run in a network namespace with one congestion control, on an address that is not loopback's.
//   - Kafka's JVM is warmed until its rates stop rising. Rows share a cluster, so that it stays warm.
//   - Where a stock client would use up the cores, the load is prebuilt requests on bare connections.
//   - A trial that writes records reads them back, so a broker cannot be fast by losing some.
//
// To add a row, write a function like shape.produce, and list it in rows.go. Read that file first, and then run.go.
package main
