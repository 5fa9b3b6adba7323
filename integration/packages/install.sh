#!/bin/sh
# Installs what the tests need on a Debian machine. Run it as root. A second run does nothing.
set -eu

packages="systemd iproute2 rpm"

if ! dpkg --status $packages >/dev/null 2>&1; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages
fi
