#!/bin/sh
# This also runs in an upgrade. For a removal dpkg passes "remove", and rpm the number of versions that will be left.
set -e

case $1 in remove | 0)
	if [ -d /run/systemd/system ]; then
		systemctl stop klamm.service
	fi
	if command -v systemctl >/dev/null; then
		systemctl --no-reload disable klamm.service
	fi
	;;
esac
