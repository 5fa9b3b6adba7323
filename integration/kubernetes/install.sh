#!/bin/sh
# Installs Helm, Kubernetes' servers and etcd from conda-forge in the user's cache directory. A second run does nothing.
set -eu

kubernetes=${XDG_CACHE_HOME:-$HOME/.cache}/klamm/kubernetes

if [ ! -x "$kubernetes/bin/kube-apiserver" ]; then
	micromamba create --yes --quiet --prefix "$kubernetes" --channel conda-forge \
		kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16
fi
