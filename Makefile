# docs/contributing.md describes the targets.

export CGO_ENABLED := 0

# For the targets that start a node: which Docker (distro, overlay2, containerd, a list with commas, or all),
# which tests, which packages, and more flags for go test.
DOCKER ?= containerd
RUN ?= .
PKG ?= ./integration
TESTFLAGS ?=

# $(call in_node,SET-UPS,PACKAGES)
in_node = DOCKSHIM_DOCKER=$(1) go test -tags integration -count 1 -p 1 -timeout 60m -run '$(RUN)' $(2) $(TESTFLAGS)

.NOTPARALLEL:
.PHONY: build lint unit integration test conformance e2e demo

build:
	go build -o bin/dockshim ./cmd/dockshim

lint:
	integration/tools/install golangci-lint
	bin/tools/golangci-lint/bin/golangci-lint run

unit:
	integration/tools/install base
	CGO_ENABLED=1 go test -race ./...

integration:
	$(call in_node,$(DOCKER),$(PKG)) -v

test: lint unit
	$(call in_node,distro$(comma)containerd,./integration) -v
	$(call in_node,overlay2,./integration/internal/testnode ./integration/conformance) -v

conformance:
	$(call in_node,all,./integration/conformance) -v

e2e:
	$(call in_node,$(DOCKER),./integration/e2e) -v

demo:
	@go run ./integration/demo

comma := ,
