#!/bin/sh
# Installs MinIO from conda-forge in the user's cache directory. A second run does nothing.
set -eu

minio=${XDG_CACHE_HOME:-$HOME/.cache}/klamm/minio

if [ ! -x "$minio/bin/minio" ]; then
	micromamba create --yes --quiet --prefix "$minio" --channel conda-forge minio-server
fi
