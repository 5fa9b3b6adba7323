// Package adoption tests klamm adopt on directories that Apache Kafka has written. It needs Maven and a JDK, and runs with make
// test-adoption. Read adoption_test.go first.
package adoption
