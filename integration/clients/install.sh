#!/bin/sh
# Installs the named clients, or all of them, into the user's cache directory, and prints where each is.
# A directory is named after a checksum of what it was made from, so a second run does nothing.
# The tests call this for whatever they need. Versions are pinned under drivers/.
set -eu
cd "$(dirname "$0")/drivers"

. ../steps.sh

# The serializers take the type of a header from the package that wraps librdkafka, which comes with it.
go_binary() {
	CGO_ENABLED=1 go build -C "$name" -buildvcs=false -o "$dir/driver" .
}

[ $# -gt 0 ] || set -- kcat python node serde-python serde-node serde-go java java2 spring connect flink avro
for name; do
	case $name in
	kcat)
		if ! command -v kcat >/dev/null; then
			[ "$(id -u)" = 0 ] || { echo "kcat is missing: install it with apt-get or brew" >&2; exit 1; }
			{ apt-get update -qq && apt-get install -qq --no-install-recommends kcat; } >&2
		fi
		dir=$(dirname "$(command -v kcat)")
		;;
	python | serde-python) once "$name" python_packages "$name/requirements.txt" ;;
	node | serde-node) once "$name" node_packages "$name/package.json" ;;
	serde-go) once "$name" go_binary "$name"/* ;;
	java | java2 | spring | connect | flink | avro)
		once "$name-jars" maven_jars "$name/pom.xml"
		jars=$dir
		once "$name" java_classes "$name"/*
		;;
	*) echo "no client is named $name" >&2; exit 2 ;;
	esac
	echo "$dir"
done
