// Package clientfaults tests the behaviours whose absence has broken stock clients on other brokers.
// Each test cites the public report, and sends the requests of the client that it names.
// Package clients runs the clients themselves.
package clientfaults
