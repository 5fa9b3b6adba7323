// Package parity sends the same requests to Apache Kafka and to Klamm, and compares the replies field by field.
// It is not a supported API. Run it with make test-parity.
//
// A scenario is a function that is played once against each broker. It may use what that broker answered, such as a
// member ID, in later requests. The two transcripts must then be equal, apart from the masks of render_test.go and
// the list in intended_test.go.
//
// With PARITY_KAFKA=host:port the one-broker scenarios use a Kafka that is already running. PARITY_SEED picks the
// random sequences. With -v, each step is logged with the error codes that Kafka gave.
package parity
