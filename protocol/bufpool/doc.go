// Package bufpool lends byte buffers in power-of-two size classes, so that reading requests and writing replies allocate
// nothing in the steady state. It is not a supported API.
//
// A Buffer has one holder from Get to Release, and nothing may use its bytes afterwards. The garbage collector empties the
// pools, so an idle process keeps no buffers. The package takes no locks of its own.
package bufpool
