// Package compose tests the Dockerfile and docker-compose.yml. Its tests have the build tag compose.
//
// They use the engine that package docker finds or starts.
package compose
