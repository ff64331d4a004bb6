version: "2"

run:
  build-tags: [steady]

linters:
  default: standard
  enable:
    - asasalint
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errchkjson
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocritic
    - gosec
    - intrange
    - misspell
    - modernize
    - nilnil
    - nolintlint
    - revive
    - rowserrcheck
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        imports-run-one-way:
          # testdb sits above the migrations: only the public packages for tests use it.
          files: ["${config-path}/internal/**", "!${config-path}/internal/support/testdb/**"]
          deny:
            - {pkg: github.com/tailpost/tailpost/outbox, desc: internal packages import no public one}
            - {pkg: github.com/tailpost/tailpost/relay, desc: internal packages import no public one}
            - {pkg: github.com/tailpost/tailpost/receipt, desc: internal packages import no public one}
            - {pkg: github.com/tailpost/tailpost/consumerkit, desc: internal packages import no public one}
            - {pkg: github.com/tailpost/tailpost/migrations, desc: internal packages import no public one}
        wire-imports-nothing-of-ours:
          files: ["${config-path}/internal/wire/**"]
          deny:
            - {pkg: github.com/tailpost/tailpost, desc: every other package imports wire}
        source-stands-alone:
          files: ["${config-path}/internal/source/**"]
          deny:
            - {pkg: github.com/tailpost/tailpost/internal/consumer, desc: the two sides share only wire and window}
            - {pkg: github.com/tailpost/tailpost/internal/ops, desc: ops builds on the two sides}
        consumer-stands-alone:
          files: ["${config-path}/internal/consumer/**"]
          deny:
            - {pkg: github.com/tailpost/tailpost/internal/source, desc: the two sides share only wire and window}
            - {pkg: github.com/tailpost/tailpost/internal/ops, desc: ops builds on the two sides}
        cores-are-pure:
          files: ["${config-path}/internal/source/lane/*.go", "${config-path}/internal/consumer/schedule/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/tailpost/tailpost/internal/wire, github.com/google/uuid]
          deny:
            - {pkg: math/rand, desc: the same inputs must give the same plan}
            - {pkg: crypto/rand, desc: the same inputs must give the same plan}
        only-the-loop-knows-the-scheduler:
          files:
            - "${config-path}/internal/consumer/{store,handler,group}/**"
            - "${config-path}/internal/ops/**"
            - "${config-path}/relay/**"
          deny:
            - {pkg: github.com/tailpost/tailpost/internal/consumer/schedule, desc: package execute translates results into its outcomes}
        receipts-stay-light:
          files: ["${config-path}/internal/fate/**", "${config-path}/receipt/**"]
          deny:
            - {pkg: github.com/tailpost/tailpost/internal/ops, desc: every producer that waits would have to link it}
            - {pkg: github.com/prometheus, desc: every producer that waits would have to link it}
        status-changes-nothing:
          files: ["${config-path}/internal/ops/status/**"]
          deny:
            - {pkg: github.com/tailpost/tailpost/internal/ops/action, desc: actions build on status}
        containers-stay-in-integration:
          files: ["!**/integration/**"]
          deny:
            - {pkg: github.com/testcontainers, desc: it would reach the go.sum of users}
    exhaustive:
      default-signifies-exhaustive: true
    gosec:
      # Starting programs, and opening files and URLs that the operator names, is the job.
      excludes: [G104, G204, G304, G702, G703, G704]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests, the demo and the benchmarks want plain, seedable random numbers.
      - {linters: [gosec], text: G404, path: '_test\.go|demo/|bench/'}
      # Tests have made-up passwords and small numbers.
      - {linters: [gosec], text: G101|G115, path: '_test\.go'}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tailpost/tailpost]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
