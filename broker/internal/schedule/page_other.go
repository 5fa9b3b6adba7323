//go:build !linux

package schedule

// mapPopulate is a flag that only Linux has.
const mapPopulate = 0
