package main

import (
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// execInNetworkNamespace replaces this process by the same program with args, in a new network namespace. It returns only if that fails.
// The namespace has no name, so the kernel removes it with its last process, however the run ends.
func execInNetworkNamespace(args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}

	// Only the calling thread enters the namespace. It is also the only one that exec leaves.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make a network namespace, which needs root, or CAP_SYS_ADMIN and CAP_NET_ADMIN: %w", err)
	}
	if err := addBrokerAddress(); err != nil {
		return fmt.Errorf("give the network namespace the address %s, which needs CAP_NET_ADMIN: %w", brokerHost, err)
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte(congestionControl), 0); err != nil {
		return fmt.Errorf("choose the congestion control, which needs the module tcp_%s loaded, and %[1]s in the host's "+
			"net.ipv4.tcp_allowed_congestion_control: %w", congestionControl, err)
	}
	return syscall.Exec(self, args, os.Environ())
}

// addBrokerAddress brings the loopback device up, with brokerHost as its second address; see netdevice(7).
func addBrokerAddress() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)

	device, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	device.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, device); err != nil {
		return err
	}

	alias, err := unix.NewIfreq("lo:1")
	if err != nil {
		return err
	}
	if err := alias.SetInet4Addr(netip.MustParseAddr(brokerHost).AsSlice()); err != nil {
		return err
	}
	return unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias)
}
