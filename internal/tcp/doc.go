// Package tcp opens the broker's listening sockets. It is not a supported API.
//
// It differs from package net only in the send buffer of a connection from nearby, for the reason given in send_buffer_linux.go.
// It takes no locks.
package tcp
