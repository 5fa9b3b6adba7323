// Package packages tests what make dist builds for this machine: the archive, the .deb and the .rpm. Run it with make test-packages,
// as root, after install.sh.
//
// Each test boots the host's systemd as PID 1 of new namespaces, whose root is in memory and whose only network is its own loopback.
// The packages are installed there, and the host's files and services stay as they are. Read machine_test.go and testdata/boot.sh first.
package packages
