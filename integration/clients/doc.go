// Package clients tests Klamm with stock clients, frameworks and Kafka's own tools, each in a process of its own.
// It is a separate module so that those clients stay out of Klamm's go.mod, and it is not a supported API.
//
//	go test -tags clients .                 # against Klamm
//	go test -tags clients . -broker=kafka   # against Apache Kafka, to tell a broker's fault from a client's
//
// install.sh fetches what a test needs on first use. Each client has a driver under drivers/, with this command line:
//
//	produce BOOTSTRAP TOPIC CODEC
//
// sends each line of input, "key<tab>value", with the header origin=test and acks=all. It exits with status 0
// once the input has ended and every record is acknowledged.
//
//	consume BOOTSTRAP TOPIC[,TOPIC...] GROUP
//
// joins the group, starts from the earliest offset where none is committed, and prints each record's topic,
// partition, offset, key, value and headers, separated by tabs. It commits as it goes. On SIGTERM it leaves the
// group and exits with status 0.
//
// With LOGIN="MECHANISM USER PASSWORD CA-FILE" in its environment, a driver that has a row in TestLogin logs in over TLS.
//
// Drivers keep their client's defaults, except where those lose records or give up during a failover.
package clients
