# Each target installs what it lacks, on Debian or Ubuntu; see .ci/install.

VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LINTER := .tools/golangci-lint-v2.15.0
RELEASED := b67bce4
PYTHON = $(if $(shell python --version 2>/dev/null),python,python3)

.PHONY: build demo test test-clients test-toolchains test-vm test-machine test-nested test-clusters test-builds test-serve test-full transparency bench guards soak busy-host fuzz race sanitize dist dist-test lint clean

# A plain `go build` is the whole sandbox too. These flags only make it start faster.
build:
	@.ci/install build
	go build -trimpath -tags runc_nocriu,netgo,osusergo -o box \
		-ldflags '-s -w -linkmode external -extldflags -static -X box/sandbox.version=$(VERSION)' .

demo: build
	@.ci/install demo
	cd testdata/demo && ../../box run --workspace . -- $(PYTHON) script.py
	@test ! -e testdata/demo/summary.txt && echo "The receipt lists summary.txt, and the host does not have it:" && ls testdata/demo

# Root runs the command-line tests once more, as an ordinary user.
test:
	@.ci/install build test
	.ci/clocks go test -count=1 -timeout 30m ./...
	@if [ "$$(id -u)" = 0 ]; then set -x; .ci/clocks go test -count=1 -timeout 30m ./cmd -ordinary-user; fi

BUILT := BOX_TEST_BINARY=$(CURDIR)/box BOX_TEST_TOOLS=$(CURDIR)/.tools
HEAVY := BOX_TEST_FULL=1 $(BUILT) go test -count=1 -timeout 30m ./cmd -run
BUILDS := TestServicesFromADockerfile|TestBuildWritesALayout|TestBuildStopsAtTheMostLayers
CLIENTS := TestNetwork|TestConformance|TestDebian|TestUpgrade|TestServeToStockClients

test-clients: build .tools/clients .tools/e2b .tools/released
	@.ci/install test clients
	$(HEAVY) '$(CLIENTS)' -ordinary-user
	BOX_TEST_FULL=1 go test -count=1 ./sandbox

test-toolchains: build .tools/wasi
	@.ci/install test toolchains
	$(HEAVY) 'TestScripts/^(toolchains|wasi|settings-tools|chromium|shards|many-jobs)$$' -ordinary-user

# The limits and the walls, as most users have them. test-full runs more there.
test-vm: build
	VM_TESTS='TestScripts/^(limits|disk|host|isolation|seccomp)$$' .ci/test-in-vm

# --isolation vm on an emulated processor, and then on real KVM inside an emulated guest.
test-machine: build .tools
	@.ci/install test toolchains bench && .ci/install-machine
	$(HEAVY) TestMachine -ordinary-user -timeout 3h

test-nested: build
	.ci/test-in-vm --nested

# A batch on a real Slurm and a real Ray, each in namespaces of its own.
test-clusters: build .tools
	@.ci/install test clusters
	$(HEAVY) TestClusters
	@if [ "$$(id -u)" = 0 ]; then set -x; $(HEAVY) TestClusters -ordinary-user; fi

# box build with other tools, and with real services on a root that debootstrap makes once, as root.
test-builds: build .tools/debian
	@.ci/install test builds
	$(HEAVY) '$(BUILDS)'
	@if [ "$$(id -u)" = 0 ]; then set -x; $(HEAVY) '$(BUILDS)' -ordinary-user; fi

test-serve: build .tools/tsx
	@.ci/install test languages
	$(HEAVY) 'TestServeUnderLoad|TestRunCodeInEachLanguage' -ordinary-user

test-full: build test-machine test-builds test-clusters test-serve .tools/wasi .tools/clients .tools/e2b .tools/released
	@.ci/install test clients toolchains
	$(HEAVY) 'TestScripts|$(CLIENTS)'
	@if [ "$$(id -u)" = 0 ]; then set -x; $(HEAVY) 'TestScripts|$(CLIENTS)' -ordinary-user; fi
	.ci/test-in-vm

# PROJECTS picks some by name. It takes root, and keeps what it fetched outside the checkout.
transparency: build
	@.ci/install test transparency
	python3 testdata/transparency/compare.py box /var/tmp/box-transparency $(PROJECTS)

# BENCH picks some by name. BenchmarkEarlier's peer is the commit EARLIER, by default the first release.
bench: build .tools/wasi .tools/peers .tools/clients
	@.ci/install test bench && .ci/install-machine
	$(call build-commit,$(or $(EARLIER),$(RELEASED)),.tools/earlier)
	$(BUILT) go test ./cmd -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 60m -ordinary-user

# Builds box without each guard in turn, and sees that a test fails. GUARDS picks some by name,
# and SHARE=N takes at most N, which change with each commit.
guards:
	@.ci/install build test clients && .ci/install-machine
	go run ./cmd/internal/guards -share $(or $(SHARE),0) '$(GUARDS)'

soak: build
	@.ci/install test
	.ci/soak

busy-host: build .tools
	@.ci/install test
	$(BUILT) .ci/clocks go test -count=1 -v -timeout 0 -parallel 4 ./cmd -run TestHostRacesBox -racing.seeds $(or $(SEEDS),10000) -ordinary-user

fuzz:
	@.ci/install build test
	.ci/fuzz

race:
	@.ci/install build test
	.ci/race

sanitize:
	@.ci/install build test
	.ci/sanitize

dist: build
	.ci/dist $(VERSION)

dist-test: dist
	.ci/dist-test

lint: $(LINTER) .tools/actionlint
	@.ci/install build
	go vet ./...
	.ci/lint-c
	$(LINTER) run
	.tools/actionlint testdata/examples/workflow.yml

# Tests as an ordinary user copy this folder, even where they need nothing from it.
.tools:
	mkdir $@

.tools/actionlint:
	GOBIN=$(CURDIR)/.tools go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

$(LINTER):
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(lastword $(subst -, ,$@))
	mv .tools/golangci-lint $@

# build-commit builds an earlier commit as a file.
build-commit = source=$$(mktemp -d) && trap 'rm -r "$$source"' EXIT && git archive $(1) | tar -x -C "$$source" && \
	$(MAKE) -C "$$source" build VERSION=$(1) && install -D "$$source/box" $(2)

# The first release, for the tests to upgrade from.
.tools/released:
	@git cat-file -e '$(RELEASED)^{commit}' || { echo "the upgrade tests build commit $(RELEASED), which is not here; use a full clone, or git fetch --unshallow" >&2; exit 1; }
	$(call build-commit,$(RELEASED),$@)

.tools/debian:
	.ci/debian-root $@ postgresql nginx redis-server curl

# Other people's programs, for tests and benchmarks to run.
.tools/%: testdata/%/package.json
	@.ci/install npm
	mkdir -p $@.part && cp $< $@.part && cd $@.part && npm install --no-audit --no-fund --no-package-lock --loglevel error
	rm -rf $@ && mv $@.part $@

clean:
	rm -rf box .tools
