#!/bin/sh
# Installs the drivers for the named languages, or for all of them, into the user's cache directory, and prints where each is.
# A second run does nothing. The tests call this for whatever they need. Versions are pinned under drivers/.
set -eu
cd "$(dirname "$0")/drivers"

. ../../clients/steps.sh

go_binary() {
	CGO_ENABLED=0 go build -C "$name" -trimpath -buildvcs=false -o "$dir/driver" .
}

# The module needs a later Node than Debian's.
node_with_packages() {
	micromamba create --yes --quiet --prefix "$dir/node" --channel conda-forge "nodejs=$(cat node/.node-version)"
	node_packages
}

[ $# -gt 0 ] || set -- java go python node
for name; do
	case $name in
	java)
		once testcontainers-java-jars maven_jars java/pom.xml
		jars=$dir
		once testcontainers-java java_classes java/*
		;;
	go) once testcontainers-go go_binary go/* ;;
	python) once testcontainers-python python_packages python/requirements.txt ;;
	node) once testcontainers-node node_with_packages node/package.json node/.node-version ;;
	*) echo "no driver is named $name" >&2; exit 2 ;;
	esac
	echo "$dir"
done
