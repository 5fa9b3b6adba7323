// Package server owns listeners and connections. It reads requests, hands them to a table of APIs, and writes the replies
// in the order in which the requests came. It establishes who a client is, and leaves what the client may do to the APIs.
//
// Read api.go first, for what a handler sees, and then readRequests in reader.go, which is the life of a connection.
//
// A connection has one goroutine, its reader, which runs inline handlers and writes their replies itself. A second
// goroutine, the writer, exists only while some reply has to wait, and for that time it alone writes.
//
// These invariants hold:
//   - Consecutive Produce requests overlap. Any other request starts when all earlier replies are finished, and holds
//     back all later requests (ordering.go).
//   - An idle connection holds no buffer, and a client that does not read its replies stops being read.
//   - The memory that clients can make the broker use is bounded in three ways. Large requests wait for their bytes
//     (memory_pool.go), requests with long lists wait for the memory to decode them (decode_memory.go), and slow clients
//     that hold too much are disconnected (held_memory.go).
//   - That memory, and the processor, are shared so that one client cannot starve the rest by opening connections (fairness.go).
//
// Server.mu, conn.mu and memoryPool.mu guard memory only, and are never nested. Server.evicting
// is only ever tried, never waited for, and is held while Server.mu and conn.mu are taken.
package server
