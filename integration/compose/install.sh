#!/bin/sh
# Installs what the tests need on a Debian machine that has no Docker engine: dockerd, BusyBox for a base
# image, and Compose in the user's cache directory. Run it as root. A second run does nothing.
set -eu

# This release can build without buildx.
compose_version=2.29.7
compose=${XDG_CACHE_HOME:-$HOME/.cache}/klamm/compose

if ! command -v dockerd >/dev/null || ! dpkg -s busybox-static >/dev/null 2>&1; then
	apt-get update -qq
	apt-get install -qq --no-install-recommends docker.io iproute2 busybox-static
fi
if ! "$compose/bin/docker-compose" version >/dev/null 2>&1; then
	micromamba create --yes --quiet --prefix "$compose" --channel conda-forge "docker-compose=$compose_version"
fi
