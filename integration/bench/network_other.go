//go:build !linux

package main

import "errors"

func execInNetworkNamespace([]string) error {
	return errors.New("the benchmark needs Linux, for a network namespace")
}
