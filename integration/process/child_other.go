//go:build !linux

package process

import "syscall"

// dieWithParent does nothing, as only Linux has a signal for the death of a parent.
func dieWithParent() *syscall.SysProcAttr { return nil }
