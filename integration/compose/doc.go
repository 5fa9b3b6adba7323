// Package compose tests the Dockerfile and docker-compose.yml. Its tests have the build tag compose.
//
// They use the machine's Docker engine if there is one. Otherwise they need root and what install.sh
// installs, and run an engine of their own, in its own network and mount namespaces.
package compose
