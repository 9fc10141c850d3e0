VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# Such as "linux/amd64 darwin/arm64". The default is the targets of .goreleaser.yaml.
PLATFORMS ?=
DIST ?= dist
FUZZ_TIME ?= 1m
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spanbeam

GOLANGCI_LINT := $(CACHE)/tools/golangci-lint@2.15.0
ACTIONLINT := $(CACHE)/tools/actionlint@1.7.12
GORELEASER := $(CACHE)/tools/goreleaser@2.11.2
GOVULNCHECK := golang.org/x/vuln/cmd/govulncheck@v1.11.0

# Every target builds as a release does, so that Beam is compiled once for all of them.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

.PHONY: build demo test-quick test test-flink fuzz lint vulncheck bench bench-quick bench-memory dist

build:
	go build -o bin/spanbeam ./cmd/spanbeam

demo: build
	@bin/spanbeam demo

test-quick:
	go test -short ./...

# The tests mostly wait for clocks and servers, so more run at once than there are cores.
test:
	scripts/emulator.sh
	CGO_ENABLED=1 go test -race -exec 'env CGO_ENABLED=0' -parallel 6 -timeout 15m ./...
	cd bench && go test ./...

# Needs Java and Maven, which fetches Flink the first time.
test-flink:
	scripts/emulator.sh
	go test ./integration_test -count 1 -v -timeout 15m -run TestOnFlink -flink

fuzz:
	scripts/fuzz.sh $(FUZZ_TIME)

lint: $(GOLANGCI_LINT) $(ACTIONLINT)
	"$(ACTIONLINT)" .github/workflows/*.yml
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "gofmt would change: $$unformatted"; exit 1; }
	for module in $$(find . -name go.mod -exec dirname {} \;); do \
		(cd $$module && go mod tidy -diff && go vet ./... && "$(GOLANGCI_LINT)" run) || exit 1; \
	done

vulncheck:
	go run $(GOVULNCHECK) ./...

# BENCH_FLAGS is such as "-only ^mirror/". "-help" lists the flags.
bench:
	cd bench && go run . $(BENCH_FLAGS)

bench-quick:
	cd bench && go run . -quick $(BENCH_FLAGS)

bench-memory:
	cd bench && go run . -alone -size 10 -runs 1 $(BENCH_FLAGS)

dist: $(GORELEASER)
	scripts/dist.sh "$(GORELEASER)" "$(VERSION)" "$(DIST)" $(PLATFORMS)

# The linter reads only versions of Go up to the one that built it, so it is built here.
$(CACHE)/tools/golangci-lint@%:
	GOBIN="$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*
	mv "$(@D)/golangci-lint" "$@"

$(CACHE)/tools/%:
	scripts/tool.sh "$@"
