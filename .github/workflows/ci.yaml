name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # a release runs it first

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # Debian has every server that the tests need as a plain package. Ubuntu's Chromium is a snap.
    container: golang:1.26-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the tests of upgrades build earlier releases
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  shipping:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # goreleaser names a snapshot after the last tag
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint-shipping test-chart
      - run: sudo env "PATH=$PATH" make snapshot # Ubuntu lets only root make the namespaces that buildah needs
