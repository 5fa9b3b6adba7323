// Package websession keeps browsers logged in to the console. keyring.go signs and verifies their cookies, and oidc.go is the
// console's side of OpenID Connect. Read keyring.go first.
//
// Each broker signs with a key that it makes in memory. Brokers pass the public halves to each other, together with the sessions
// that have been signed out. Nothing is stored, and no shared secret is needed.
//
// These invariants hold:
//   - A key and its sign-outs travel together and are forgotten together. So when every broker restarts, the sessions end, and none
//     that was signed out comes back.
//   - A broker that verifies a cookie has asked the others within the last syncInterval.
//   - No cookie and no error holds a password, a token or anything that is derived from one.
//
// Keyring.syncing is held while other brokers are asked, and is taken before Keyring.mu. Nothing is called under that.
package websession
