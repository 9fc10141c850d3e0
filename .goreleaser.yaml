# make dist runs this. scripts/dist.sh replaces the lines of dist and targets.
version: 2
project_name: spanbeam
dist: dist

builds:
  - main: ./cmd/spanbeam
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: [-s -w]
    targets: [linux_amd64, linux_arm64, darwin_arm64]

archives:
  - name_template: "{{ .ProjectName }}-{{ .Version }}-{{ .Os }}-{{ .Arch }}"
    formats: [tar.gz]
    wrap_in_directory: true
    files: [LICENSE, README.md, CHANGELOG.md, docs, deploy]

checksum:
  name_template: "{{ .ProjectName }}-{{ .Version }}-checksums.txt"

snapshot:
  version_template: '{{ envOrDefault "VERSION" .ShortCommit }}'
