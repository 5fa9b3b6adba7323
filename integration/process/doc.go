// Package process runs brokers and their clients as real processes, for tests and benchmarks. It is for what the simulator and
// brokertest cannot show: signals, real files after kill -9, the binary's flags, and speed. It is not a supported API.
//
// Everything listens on loopback, unless a Network says otherwise. A node keeps its ports and its data directory across restarts.
// On Linux a child dies with the process that started it; elsewhere only Close or Kill ends it.
//
// A Node's methods are for one goroutine at a time, and different nodes are independent.
//
// Read klamm.go first. Package kafka fills the same Cluster with Apache Kafka's nodes.
package process
