#!/bin/sh
# Usage: version.sh RELEASE TIME
# Prints the packages' version for a release, named as by git describe, whose commit was made at TIME (YYYYMMDDhhmmss).
# dpkg and rpm put the versions in the same order, in which a tilde comes before everything. docs/install.md has examples.
set -eu
export LC_ALL=C

case $1 in
'' | *[!A-Za-z0-9._+-]*)
	echo "RELEASE=\"$1\": want letters, digits and ._+- only, such as v1.2.0" >&2
	exit 1
	;;
esac

if printf '%s\n' "$1" | grep -Eq '^v?[0-9]+\.[0-9]+(\.[0-9]+)?([-+].+)?$'; then
	# rpm takes a plus for a dot, so 1.2+5 would come after 1.2.1 without the third number.
	printf '%s\n' "${1#v}" | sed -E \
		-e 's/^([0-9]+\.[0-9]+)([-+].*)?$/\1.0\2/' \
		-e 's/-([0-9]+)-(g[0-9a-f]+)-dirty$/+\1.\2.dirty/' \
		-e 's/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/' \
		-e 's/-dirty$/+0.dirty/' \
		-e 's/^([0-9.]+)-/\1~/' \
		-e 's/[-_]/./g'
else
	# Hashes have no order, so the time decides, and any numbered release comes later.
	printf '0.0.0~%s.%s\n' "$2" "$1" | sed 's/[-_]/./g'
fi
