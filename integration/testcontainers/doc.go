// Package testcontainers tests the Dockerfile's second image with the stock Kafka modules of Testcontainers. Its tests have the build
// tag testcontainers, and use the engine that package docker finds or starts.
//
// Each language has a driver, which install.sh installs. A driver reads a request, which is a line of words with tabs between them:
//
//	the image's name, always first
//	NAME=VALUE   a variable for the container
//	network      puts the container in a new network, as "kafka"
//	fails        expects the start to fail
//	empty        leaves out the record, since the image has no broker
//	any other    an option of that language's module
//
// It starts the container, writes "hello" to the topic greetings, and reads and commits that in the group readers. Then it answers
//
//	started ID MS MS   with the times from the call of start until it returned, and until the record was acknowledged
//	failed TEXT        with the module's error and the container's log
//
// At the next line that it reads, it stops the container through the module, and answers "stopped".
package testcontainers
