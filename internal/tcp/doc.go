// Package tcp opens the broker's listening sockets. It is not a supported API.
//
// It differs from package net only in turning off the kernel's pacing of connections over loopback, and in limiting the unsent
// bytes of any other, for the reasons given in pacing_linux.go. It takes no locks.
package tcp
