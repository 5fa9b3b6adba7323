// Package broker runs a Klamm broker inside a Go program.
//
//	b, err := broker.Start(broker.Config{DataDir: dir, Listen: "127.0.0.1:0", HTTP: "off"})
//	if err != nil { ... }
//	defer b.Close()
//	err = b.WaitReady(ctx) // clients may connect to b.Addr()
//
// A pass of compaction over half a million keys or more ends with a call of debug.FreeOSMemory, which collects the garbage of
// the whole program.
//
// The package only wires the parts together. To follow that, read broker.go for the order of a start and a stop,
// assemble.go for how the parts are connected, and run.go for the goroutine that joins the cluster and follows its metadata.
//
// That goroutine hands each new metadata image to the replicas, the coordinators and the API handlers, in that order, so
// whatever a Metadata response names is ready for use. The client ports are bound at the start, but accept no connection
// until the broker has joined. The package's only mutex guards the names of deleted topics, and nothing is locked under it.
package broker
