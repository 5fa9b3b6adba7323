package schedule

import "golang.org/x/sys/unix"

// mapPopulate has the kernel back a new mapping in one go, which is far quicker than a fault for each 4 KiB of it.
const mapPopulate = unix.MAP_POPULATE
