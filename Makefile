VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
LINT = go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# The tests build the command themselves, so go test cannot tell when its cache is stale.
# Vetting is left to lint. By default the race detector sleeps for a second as each package's tests end.
TEST = GORACE=atexit_sleep_ms=0 go test -count=1 -timeout 30m -vet=off
SCALE = ^TestScale
TORTURE = ^TestLocalTorture
COMPAT = ^TestReleased
TORTURE_TIME ?= 2m
TORTURE_RUNS ?= 3

.PHONY: help build demo test test-scale test-compat test-containers test-matrix torture steady mutants fuzz bench lint golden \
	snapshot test-chart lint-shipping

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/tailpost
	$(BUILD) -o bin/tailpost ./cmd/tailpost

demo: build ## Bill orders through a killed relay, a restored backup, a flushed Redis and a bank that is down; ARGS=--keep leaves it running
	@scripts/install postgres redis
	bin/tailpost demo $(ARGS)

test: ## Run the tests, with the race detector
	@scripts/install postgres redis pgbouncer promtool chromium node
	$(TEST) -race -skip '$(SCALE)|$(TORTURE)|$(COMPAT)' ./...
	cd integration/thirdparty && $(TEST) ./...

# The race detector would slow the large tests until they starve each other. The other tests run the same code under it.
test-scale: ## Run the tests of large backlogs and tables, and one round of the torture
	@scripts/install postgres redis
	$(TEST) -parallel 2 -run '$(SCALE)' ./integration
	$(TEST) -race -parallel 3 -run '$(TORTURE)' ./integration

test-compat: ## Run the released versions' programs beside today's; needs the git history
	@scripts/install postgres redis
	$(TEST) -race -run '$(COMPAT)' ./integration

test-containers: ## Run the tests that need no local server, against containers
	TAILPOST_TEST_BACKEND=containers $(TEST) -race -skip '^TestLocal' ./integration

test-matrix: ## Run the integration tests on the oldest and newest servers; needs micromamba
	@scripts/install pgbouncer promtool chromium node
	scripts/matrix env $(TEST) ./integration

torture: ## Run each torture TORTURE_RUNS times for TORTURE_TIME; SEED=n repeats a setup and its faults
	@scripts/install postgres redis
	go test -count=$(TORTURE_RUNS) -timeout 0 -v -parallel 1 -run '$(TORTURE)' ./integration \
		-torture.time $(TORTURE_TIME) -torture.seed $(or $(SEED),0)

steady: ## See tables, indexes, Redis and heaps level off, in nine minutes
	@scripts/install postgres redis
	$(TEST) -tags steady -v -run '^TestLocalSteady$$' ./integration

mutants: ## Break the mechanism of each promise, and see its test fail
	@scripts/install postgres redis
	scripts/mutants

fuzz: ## Fuzz the decoders for a minute each
	go test -run '^$$' -fuzz FuzzMarker -fuzztime 1m ./internal/wire
	go test -run '^$$' -fuzz FuzzEntry -fuzztime 1m ./internal/wire

bench: build ## Measure beside the limit and the peers; ARGS=-help lists the options
	@scripts/install postgres redis
	cd bench && go run . -tailpost ../bin/tailpost $(ARGS)

lint: ## Vet and lint all code
	go mod tidy -diff && go vet ./... && $(LINT) run
	for module in bench integration/thirdparty; do (cd $$module && go mod tidy -diff && go vet ./... && $(LINT) run) || exit; done

golden: ## Record the public surface after adding to it
	$(TEST) -run '^TestSurface' ./integration -update

snapshot: ## Build a release in dist/, and publish nothing; needs Linux and micromamba
	scripts/with-tools goreleaser release --snapshot --clean
	scripts/with-tools scripts/image push oci-archive:dist/tailpost-image.tar

test-chart: ## Install and upgrade the Helm chart on a real API server; needs Linux and micromamba
	scripts/with-tools scripts/test-chart

lint-shipping: ## Check the workflows, the release and the scripts; needs micromamba
	scripts/with-tools actionlint
	scripts/with-tools goreleaser check
	scripts/with-tools shellcheck scripts/image scripts/test-chart scripts/with-tools
