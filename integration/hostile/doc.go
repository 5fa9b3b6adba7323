// Package hostile sends the real binary the worst that a client can, on loopback, and checks that it stays within
// 512 MiB and goes on serving a normal client. It needs Linux, and runs with make test-hostile.
package hostile
