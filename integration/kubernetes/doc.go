// Package kubernetes tests the Helm chart in deploy/helm/klamm. docs/kubernetes.md says what is real in these tests and what is not.
//
// They need Linux, root, iproute2 and util-linux, and what install.sh installs. TestEveryOption also needs MinIO and MIT's KDC.
//
//	make test-kubernetes
//
// The test program starts itself again in new network, mount and process namespaces. So no packet leaves it, and the kernel removes
// every process, mount and file when it ends. All tests share one control plane, and each has a Kubernetes namespace of its own.
// Read release_test.go first: it has what a test can do. kubelet_test.go and pod_test.go run the pods.
package kubernetes
