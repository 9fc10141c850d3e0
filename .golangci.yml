version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, lll, misspell, nolintlint, unconvert, usestdlibvars]
  settings:
    lll:
      line-length: 120
      tab-width: 4
    # A package stands for all below it too, unless it ends in $. Tests may import anything.
    depguard:
      rules:
        # The DAO alone speaks to Spanner.
        spanner-only-in-dao:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/dao/**"
            - "!${base-path}/changestreams/streamtest/**"
            - "!${base-path}/internal/testenv/**"
            - "!${base-path}/bench/**"
            - "!$test"
          deny:
            - pkg: cloud.google.com/go/spanner
        # One tree alone speaks to MongoDB. BSON is for anyone.
        driver-only-in-mongodb:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/internal/mongodb/**"
            - "!${base-path}/internal/demo/**"
            - "!${base-path}/internal/testenv/**"
            - "!${base-path}/bench/**"
            - "!$test"
          deny:
            - pkg: go.mongodb.org/mongo-driver/v2/mongo
        # An upgrade of Beam should break one package at most.
        beam-internals-only-in-beamcompat:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/internal/beamcompat/**"
            - "!${base-path}/internal/flinktest/**"
            - "!$test"
          deny:
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/core/funcx
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph$
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/core/util
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/model/
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/runners
            - pkg: github.com/apache/beam/sdks/v2/go/pkg/beam/util/grpcx
        # All else is built on its types.
        changestreams-is-the-base:
          list-mode: lax
          files:
            - "${base-path}/changestreams/*.go"
            - "!$test"
          allow:
            - github.com/spanbeam/spanbeam/internal/jsontext$
            - github.com/spanbeam/spanbeam/internal/sequence$
          deny:
            - pkg: github.com/spanbeam/spanbeam
        # A stream can be read with neither Beam nor MongoDB.
        reading-stands-alone:
          list-mode: lax
          files:
            - "${base-path}/dao/**"
            - "${base-path}/partitions/**"
            - "!$test"
          deny:
            - pkg: github.com/apache/beam
            - pkg: github.com/spanbeam/spanbeam/documents
            - pkg: github.com/spanbeam/spanbeam/internal/mongodb
            - pkg: go.mongodb.org
        # It says what is stored, and reads neither files nor Spanner.
        documents-only-describes:
          list-mode: lax
          files:
            - "${base-path}/documents/**"
            - "!$test"
          deny:
            - pkg: github.com/apache/beam
            - pkg: github.com/goccy/go-yaml
            - pkg: github.com/spanbeam/spanbeam/dao
            - pkg: go.yaml.in
            - pkg: gopkg.in/yaml
            - pkg: sigs.k8s.io/yaml
        # These state machines are tested by scripts, with no server and no runner.
        decisions-are-pure:
          list-mode: lax
          files:
            - "${base-path}/internal/reconcile/**"
            - "${base-path}/internal/backfill/**"
            - "!$test"
          deny:
            - pkg: github.com/apache/beam
            - pkg: github.com/spanbeam/spanbeam/internal/mongodb/collections
            - pkg: github.com/spanbeam/spanbeam/internal/mongodb/query
            - pkg: github.com/spanbeam/spanbeam/internal/mongodb/state
            - pkg: github.com/spanbeam/spanbeam/internal/mongodb/writer
            - pkg: go.mongodb.org
        # Only the demo, which acts as a user, looks up.
        internal-lies-below-the-api:
          list-mode: lax
          files:
            - "${base-path}/internal/**"
            - "!${base-path}/internal/demo/**"
            - "!$test"
          deny:
            - pkg: github.com/spanbeam/spanbeam/pipelines
            - pkg: github.com/spanbeam/spanbeam/transforms
        # Whatever the command can do, a Go program can do too.
        the-command-uses-the-api:
          list-mode: lax
          files:
            - "${base-path}/cmd/spanbeam/**"
            - "!$test"
          allow:
            - github.com/spanbeam/spanbeam/changestreams$
            - github.com/spanbeam/spanbeam/dao$
            - github.com/spanbeam/spanbeam/documents$
            - github.com/spanbeam/spanbeam/internal/demo$
            - github.com/spanbeam/spanbeam/internal/mongodb/mongouri$
            - github.com/spanbeam/spanbeam/internal/terminal$
            - github.com/spanbeam/spanbeam/pipelines$
            - github.com/spanbeam/spanbeam/transforms$
          deny:
            - pkg: github.com/spanbeam/spanbeam
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
