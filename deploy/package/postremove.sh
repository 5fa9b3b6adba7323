#!/bin/sh
# Even a purge leaves the data. It leaves the user too, or the next one to get that ID would own the data.
set -e

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
