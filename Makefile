GOLANGCI_LINT_VERSION := v2.12.2
BUILT_LINT := $(CURDIR)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
GOLANGCI_LINT ?= $(BUILT_LINT)
RELEASE ?= $(shell git describe --tags --always --dirty 2>/dev/null)

.PHONY: build dist run test fuzz soak test-clients test-clients-ci test-franz-go test-parity test-parity-ci test-compose test-hostile test-scale test-monitoring test-tiering test-upgrade lint bench bench-steady bench-go

# The profile guides the compiler. It is not called default.pgo, or go test and go vet would compile everything a second time.
PROFILE := cmd/klamm/klamm.pgo
BUILD := CGO_ENABLED=0 go build -trimpath -pgo $(PROFILE) -ldflags '-X github.com/klamm-mq/klamm/internal/release.name=$(RELEASE)'

build:
	$(BUILD) -o bin/klamm ./cmd/klamm

# An archive for each platform, a .deb and an .rpm for each Linux among them, and their checksums.
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

dist:
	RELEASE=$(or $(RELEASE),devel) deploy/dist.sh $(PLATFORMS)

run: build
	bin/klamm serve

# The tag gives franz-go locks that work on a virtual clock. The race detector needs cgo, which Klamm itself does not.
test:
	CGO_ENABLED=1 go test -race -tags synctests -timeout 20m ./...

# Every fuzz target in turn, or those whose line, "directory FuzzName", matches FUZZ. A failing input is saved under testdata.
FUZZ ?= .
FUZZTIME ?= 10m

fuzz:
	@targets=$$(grep -ro --include='*_test.go' '^func Fuzz[A-Za-z0-9]*' . | sed 's|/[^/]*:func | |' | sort | grep -E '$(FUZZ)') && \
	echo "$$targets" | while read dir name; do \
		echo "$$dir $$name"; \
		go test -tags synctests -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) $$dir </dev/null || exit 1; \
	done

# 100 brokers and 200,000 partitions in the simulator, beside a tenth of that. See docs/testing.md.
test-scale:
	GOGC=400 GOMEMLIMIT=14GiB go test -tags synctests -count=1 -timeout 0 -v ./integration/sim -run CostsDoNotGrow -full-scale

# Many random fault schedules, and then the proof that they catch a broken broker. See docs/fault-testing.md.
SCHEDULES ?= 500
FIRST_SEED ?= 1000

soak: export GOGC ?= 400
soak:
	go test -tags synctests -count=1 -timeout 0 ./integration/sim -run RandomFaultsLoseNothing -schedules $(SCHEDULES) -first-seed $(FIRST_SEED)
	go test -tags synctests -count=1 -timeout 0 ./integration/sim -run RandomMembership -schedules $(SCHEDULES) -first-seed $(FIRST_SEED)
	go test -tags synctests,mutants -count=1 -timeout 0 -v ./integration/sim -run BrokenBroker

# Stock clients, frameworks and Kafka's tools. CLIENTS takes flags, such as CLIENTS='-run TestTools -broker=kafka'.
TEST_CLIENTS := go test -C integration/clients -tags clients -count=1 -v -timeout 90m .

test-clients:
	$(TEST_CLIENTS) -skip TestFranzGo $(CLIENTS)

# The part that needs only kcat, the Java client, Python, an issuer and a KDC, and takes under four minutes with their installation.
test-clients-ci:
	$(TEST_CLIENTS) -run 'TestCompanyLogins|TestKcat|TestMirrorFromOneKafka|TestJudge|TestConsoleTools|TestTools|TestStreams|Test(Codecs|Group|BrokerLoss)/^(kcat|java|java-kip848)(-reads)?$$'
	$(TEST_CLIENTS) -run 'TestSerializers|TestJavasRegistryCalls' -serializers python

# franz-go's own tests, against three brokers.
test-franz-go:
	$(TEST_CLIENTS) -run TestFranzGo $(CLIENTS)

# The same requests to Kafka and to Klamm. See docs/compatibility.md.
TEST_PARITY := go test -C integration/parity -tags parity -count=1 -timeout 20m

test-parity:
	$(TEST_PARITY)

# The part on records and topics, with one broker.
test-parity-ci:
	$(TEST_PARITY) -run 'TestParity/one/^(produce|recompress|fetch|list-offsets|epochs|delete-records|create|metadata|describe-configs)'

# klamm adopt on directories that Kafka 3.9, 4.1 and 4.4 have written, with one broker and with three. See docs/adoption.md.
TEST_ADOPTION := go test -tags parity -count=1 -timeout 30m ./integration/adoption

.PHONY: test-adoption test-adoption-ci

test-adoption:
	$(TEST_ADOPTION)

test-adoption-ci:
	$(TEST_ADOPTION) -run 'TestAdoption/4.4.0/one'

# docker-compose.yml, that in deploy/tiering, and compose files written for Kafka's images.
test-compose:
	go test -tags compose -count=1 -timeout 20m ./integration/compose

# The Helm chart under a real API server and controller manager, which integration/kubernetes/install.sh installs. See docs/kubernetes.md.
TEST_KUBERNETES := go test -C integration/kubernetes -tags kubernetes -count=1 -timeout 30m

.PHONY: test-kubernetes test-kubernetes-ci test-testcontainers test-testcontainers-ci test-packages

test-kubernetes:
	$(TEST_KUBERNETES)

test-kubernetes-ci:
	$(TEST_KUBERNETES) -run 'TestChart|TestRollout'

# The stock Kafka modules of Testcontainers start the second image. See docs/testcontainers.md.
TEST_TESTCONTAINERS := go test -tags testcontainers -count=1 -timeout 30m ./integration/testcontainers

test-testcontainers:
	$(TEST_TESTCONTAINERS)

test-testcontainers-ci:
	$(TEST_TESTCONTAINERS) -run 'TestImage|TestModules/python'

# Installs the .deb under systemd, in a root of its own. See docs/install.md.
test-packages:
	go test -tags packages -count=1 -timeout 20m ./integration/packages

# Metrics and alert rules with promtool, and the console in Chromium. Debian's packages: prometheus, chromium.
test-monitoring:
	go test -tags monitoring -count=1 ./integration/monitoring

# Tiered storage and restores against a real MinIO on loopback, which integration/minio/install.sh installs.
test-tiering:
	go test -tags tiering -count=1 -run RealStore ./internal/objectstore ./cmd/klamm/internal/cli

# Three real nodes go from the last release to this build, back, and forward again. It needs the repository's history.
LAST_RELEASE := 3f9f5ce
LAST_RELEASE_BINARY := $(CURDIR)/bin/klamm-$(LAST_RELEASE)

test-upgrade: $(LAST_RELEASE_BINARY)
	go test -tags upgrade -count=1 ./integration -run TestUpgrade -last-release $<

$(LAST_RELEASE_BINARY):
	set -e; source=$$(mktemp -d); trap 'rm -r "$$source"' EXIT; \
	git archive -o "$$source/release.tar" $(LAST_RELEASE); tar -C "$$source" -xf "$$source/release.tar"; \
	CGO_ENABLED=0 go build -C "$$source" -trimpath -o $@ ./cmd/klamm

# Hostile clients against the real binary, which must stay within 512 MiB. See docs/limits.md.
test-hostile:
	go test -tags hostile -count=1 -v -timeout 20m ./integration/hostile

# Under -trimpath, checkouts that shared the linter's cache would get each other's findings, and with them each other's file names.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint
lint: $(GOLANGCI_LINT)
	go vet -tags synctests,mutants,compose,hostile,kubernetes,monitoring,packages,parity,testcontainers,tiering,upgrade ./...
	$(GOLANGCI_LINT) run ./...
	cd integration/clients && go vet -tags clients ./... && $(GOLANGCI_LINT) run ./...

# Built here, so that it stays out of the go.mod that embedders inherit.
$(BUILT_LINT):
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv bin/golangci-lint $@

# Klamm beside Kafka. BENCH takes flags: go run ./integration/bench -h lists them.
bench: build
	go run ./integration/bench -klamm bin/klamm $(BENCH)

# Ten minutes on saturated cores and disk, without a false failover.
bench-steady: build
	go run ./integration/bench -klamm bin/klamm -steady 10m $(BENCH)

# Takes the compiler's profile anew, from the rows whose CPU time is most in Go code. An outdated one only gains less.
.PHONY: pgo

pgo:
	set -e; profiles=$$(mktemp -d); trap 'rm -r "$$profiles"' EXIT; \
	GOFLAGS="$$(go env GOFLAGS) -trimpath" go run ./integration/bench -alone -rounds 1 -rows small,fan-out,wide-3,shop-3 -profile "$$profiles"; \
	go tool pprof -proto -output $(PROFILE) bin/test/klamm-sampling "$$profiles"/*.cpu

BENCH_GO := go test -tags synctests -run '^$$' -benchmem

# Each round of the recovery writes 2 GiB outside the timer, so it gets a count of its own.
bench-go:
	$(BENCH_GO) -bench . -skip Recover2GiB ./protocol/... ./storage/... ./broker/...
	$(BENCH_GO) -bench Recover2GiB -benchtime 3x ./storage
