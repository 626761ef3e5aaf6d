# docs/contributing.md describes the targets.

export CGO_ENABLED := 0

# For the targets that start a node: which Docker (distro, overlay2, containerd, a list with commas, or all),
# which kind of pod (process, pause, or plain for a pause container and no monitor), which tests, which packages, and more flags for go test.
DOCKER ?= containerd
HOLDER ?= process
RUN ?= .
PKG ?= ./integration
TESTFLAGS ?=
# For e2e and dashboards: 1.28 or 1.37, in place of the usual Kubernetes.
KUBERNETES ?=
# For test, test-more and test-guests: how many nodes run at once.
NODES ?= 4

# For build, install and package.
VERSION ?= $(shell packaging/version)
COMMIT ?= $(shell git rev-parse HEAD 2>/dev/null)
PREFIX ?= /usr/local
DIST ?= dist
ARCHES ?= amd64 arm64
STAMP = -X main.version=$(VERSION) -X main.commit=$(COMMIT)

# $(call in_node,SET-UPS,PACKAGES[,HOLDER])
in_node = DOCKSHIM_KUBERNETES=$(KUBERNETES) DOCKSHIM_DOCKER=$(1) DOCKSHIM_HOLDER=$(or $(3),$(HOLDER)) go test -tags integration -count 1 -p 1 -parallel 4 -timeout 60m -run '$(RUN)' $(2) $(TESTFLAGS)
# These scripts run make too, which must not inherit --jobs.
in_guest = MAKEFLAGS= DOCKSHIM_DOCKER=$(DOCKER) DOCKSHIM_HOLDER=$(HOLDER) integration/vm

ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif
.PHONY: build install package proto proto-check lint unit fuzz integration test test-more test-guests parity soak conformance node-conformance e2e cluster cluster-up dashboards nri-samples takeover test-install test-vm test-vm-quick test-vm-kubelet test-vm-dashboards test-vm-critest test-vm-faults test-vm-features test-vm-selinux test-vm-lifetime test-arm64 bench demo

build:
	packaging/build bin '$(STAMP)'

# It builds only if it must, so that `make && sudo make install` needs no Go as root.
install:
	test -e bin/dockshim -a -e bin/containerd-shim-dockshim-v1 || $(MAKE) build
	packaging/install bin '$(PREFIX)' '$(DESTDIR)'

package: build
	VERSION='$(VERSION)' STAMP='$(STAMP)' packaging/package '$(DIST)' $(ARCHES)

proto:
	integration/tools/install protoc
	proto/generate

proto-check:
	@before=$$(cksum proto/*.go internal/agent/control/*.pb.go) && $(MAKE) proto && test "$$before" = "$$(cksum proto/*.go internal/agent/control/*.pb.go)" || \
		{ echo "the generated code is not current: run make proto, and commit the result" >&2; exit 1; }

# A cache shared between checkouts would report one's findings in another.
LINT = GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache $(CURDIR)/bin/tools/golangci-lint/bin/golangci-lint run --allow-parallel-runners
lint:
	integration/tools/install golangci-lint
	$(LINT)
	cd integration/tools/otlp-receiver && $(LINT)

unit:
	integration/tools/install base
	CGO_ENABLED=1 go test -race ./...

integration:
	$(call in_node,$(DOCKER),$(PKG)) -v

# A suite is one node's run. They start in this order, so the longest come first.
test: SUITES = $(call thirds,containerd) unit suite-critest lint
test-more: SUITES = suite-faults-plain suite-faults-process $(call thirds,distro) \
	$(foreach name,features nri parity upgrade,suite-$(name)-containerd suite-$(name)-distro) suite-nri-plain suite-critest-pause
test-guests: SUITES = test-vm-quick test-install-quick suite-writable-cgroups
# An emulated guest keeps one core busy.
test-guests: NODES = 2

# Much of a suite is waiting, so several run at once. Each prints its output whole when it ends.
# Before that, sudo asks for its password and Go compiles what they share, both only once.
test test-more test-guests:
	@test "$$(id -u)" = 0 || sudo true
	@go test -tags integration -exec true ./integration >/dev/null
	$(MAKE) --jobs $(NODES) --output-sync --keep-going --no-print-directory SIDE_BY_SIDE=yes $(SUITES)

# ./integration is shared among three nodes, by the first letter of each test's name.
# Parallel tests run without -v, which would scatter a failure's message among the others' lines.
thirds = suite-a-to-h-$(1) suite-i-to-p-$(1) suite-q-to-z-$(1)
suite-a-to-h-%:
	$(call in_node,$*,./integration) -skip '^Test[^A-H]'
suite-i-to-p-%:
	$(call in_node,$*,./integration) -skip '^Test[^I-P]'
suite-q-to-z-%:
	$(call in_node,$*,./integration) -skip '^Test[A-P]'

suite-critest:
	$(call in_node,overlay2,./integration/internal/testnode ./integration/conformance) -v
suite-critest-pause:
	$(call in_node,$(DOCKER),./integration/conformance,pause)

# Each slow fault test runs with one kind of pod. make soak runs them with any.
suite-faults-plain:
	$(call in_node,$(DOCKER),./integration/faults,plain) -skip 'TestAResizeNeedsNoRoom|TestSwapOfDocker'
suite-faults-process:
	$(call in_node,$(DOCKER),./integration/faults,process) -skip TestAnExitThatDockerMisses

suite-nri-plain:
	$(call in_node,$(DOCKER),./integration/nri,plain)
suite-nri-%:
	$(call in_node,$*,./integration/nri)

suite-features-%:
	$(call in_node,$*,./integration/features)

suite-writable-cgroups:
	$(in_guest)/suite features -test.v -test.run TestWritableCgroups

suite-parity-%:
	$(call in_node,$*,./integration/parity) -quick

suite-upgrade-%:
	$(call in_node,$*,./integration/upgrade)

parity:
	$(call in_node,distro$(comma)containerd,./integration/parity)

# FUZZTIME is the time for each fuzzer.
fuzz:
	integration/tools/fuzz

# TESTFLAGS=-seed=N makes other random choices.
soak:
	$(call in_node,$(DOCKER),./integration/faults) -v -soak

conformance:
	$(call in_node,all,./integration/conformance) -v

e2e:
	$(call in_node,$(DOCKER),./integration/e2e) -v -parallel 8

# The last run is the control, on containerd.
node-conformance:
	$(call in_node,$(DOCKER),./integration/nodeconformance,process) -v -timeout 3h
	$(call in_node,$(DOCKER),./integration/nodeconformance,pause) -v -timeout 3h
	$(call in_node,$(DOCKER),./integration/nodeconformance) -v -timeout 3h -control

cluster:
	$(call in_node,$(DOCKER),./integration/kubeadm) -v

cluster-up:
	$(call in_node,$(DOCKER),./integration/kubeadm) -v -timeout 0 -stay

# The benchmark prints the kubelet's scrape times, on dockshim and on containerd.
dashboards:
	$(call in_node,$(DOCKER),./integration/dashboards) -v -bench '$(RUN)' -benchtime 1x

nri-samples:
	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o bin/plugin.wasm ./integration/nri/samples/wasm
	DOCKSHIM_WASM_PLUGIN=$(CURDIR)/bin/plugin.wasm $(call in_node,$(DOCKER),./integration/nri/samples,process) -v

takeover:
	@test -x '$(CRI_DOCKERD)' || { echo "set CRI_DOCKERD to the absolute path of a cri-dockerd binary" >&2; exit 1; }
	$(call in_node,containerd,./integration/e2e) -v -tags integration,takeover -run TestTakeover

test-install:
	integration/install/run ways $(TESTFLAGS)

test-install-%:
	integration/install/run $* $(TESTFLAGS)

test-vm:
	$(in_guest)/run -test.v -test.run '$(RUN)'

test-vm-quick:
	$(in_guest)/run -quick -test.v

test-vm-kubelet:
	$(in_guest)/run -quick -kubelet -test.v

test-vm-dashboards:
	integration/vm/dashboards -test.v -test.run '$(RUN)' $(TESTFLAGS)

test-vm-critest:
	$(in_guest)/suite conformance -test.v -test.run '^TestCritest$$' $(TESTFLAGS)

# The fault tests that kill something, and need few pods.
QUICK_FAULTS = KillsDuringChurn|KilledHolder|KillsWhileAHolder|KillsDuringTheTrial|DamagedRecordsOfAHolder|DockerdOutage|TestReset|OutageOfAny|AnExitSurvives|TestKilledMonitor$$|AnOOMKill
test-vm-faults:
	$(in_guest)/suite faults -test.v -test.run '$(if $(filter .,$(RUN)),$(QUICK_FAULTS),$(RUN))' $(TESTFLAGS)

test-vm-features:
	$(in_guest)/suite features -test.v -test.run '$(RUN)' $(TESTFLAGS)

test-vm-selinux:
	VM_SELINUX=yes $(in_guest)/run -quick -selinux -test.v -test.run '$(RUN)'

test-vm-lifetime:
	$(in_guest)/run -lifetime -test.v

QEMU_ARM64 = $(CURDIR)/bin/tools/qemu-user/bin/qemu-aarch64
test-arm64:
	GOARCH=arm64 packaging/build bin/arm64
	DOCKSHIM_ARM64_BIN=$(CURDIR)/bin/arm64/dockshim $(call in_node,$(DOCKER),./integration/arm64) -v
	GOARCH=arm64 go test -count 1 -exec $(QEMU_ARM64) ./internal/agent/holder -v -emulator $(QEMU_ARM64)

# BENCHFLAGS=-help lists the ways to measure less. CRIO=/path/to/crio and CRI_DOCKERD=/path/to/cri-dockerd add those peers.
bench:
	@go run ./integration/bench $(BENCHFLAGS)
	$(if $(BENCHFLAGS),,$(MAKE) dashboards RUN=Benchmark)

demo:
	@go run ./integration/demo

comma := ,
