name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ghcr.io/${{ github.repository }}
      GITHUB_TOKEN: ${{ secrets.GITHUB_TOKEN }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2

      # buildah and Helm both read Docker's file of credentials.
      - name: Sign in to the registry
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GITHUB_TOKEN"
          echo "REGISTRY_AUTH_FILE=$HOME/.docker/config.json" >>"$GITHUB_ENV"

      # Ubuntu lets only root make the namespaces that buildah needs.
      - name: Publish the binaries and the image
        run: >-
          sudo --preserve-env=IMAGE,GITHUB_TOKEN,REGISTRY_AUTH_FILE env "PATH=$PATH"
          scripts/with-tools goreleaser release --clean

      - name: Publish the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          scripts/with-tools helm package deploy/helm/tailpost --version "$version" --app-version "v$version"
          scripts/with-tools helm push "tailpost-$version.tgz" "oci://ghcr.io/$GITHUB_REPOSITORY_OWNER/charts"
