#!/bin/sh
# The group must exist before the files are unpacked, since it owns /etc/klamm.
set -e

getent group klamm >/dev/null || groupadd --system klamm
getent passwd klamm >/dev/null ||
	useradd --system --gid klamm --home-dir /var/lib/klamm --no-create-home --shell /usr/sbin/nologin --comment Klamm klamm
