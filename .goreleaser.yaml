# `make snapshot` builds all of this in dist/. Pushing a tag publishes it: see .github/workflows/release.yaml.
version: 2
project_name: tailpost

builds:
  - main: ./cmd/tailpost
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    hooks:
      post:
        - scripts/image add {{ .Os }} {{ .Arch }} {{ .Path }}

archives:
  - files: [README.md, CHANGELOG.md, SECURITY.md, deploy/grants.sql, deploy/redis.acl]

sboms:
  - artifacts: archive

checksum:
  name_template: SHA256SUMS

# A publisher runs for each file that it selects. This one selects only the checksums, so it runs once.
publishers:
  - name: image
    ids: [none]
    checksum: true
    cmd: scripts/image push docker://{{ .Env.IMAGE }}:v{{ .Version }}
    env: ["REGISTRY_AUTH_FILE={{ .Env.REGISTRY_AUTH_FILE }}"]

# CHANGELOG.md says what has changed, and a list of commits would say it worse.
changelog:
  disable: true

release:
  github: {owner: tailpost, name: tailpost}
  prerelease: auto
  footer: "[The changelog](https://github.com/tailpost/tailpost/blob/{{ .Tag }}/CHANGELOG.md) has the upgrade steps."
