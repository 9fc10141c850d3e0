# Runs one make target, as a contributor would.
name: make

on:
  workflow_call:
    inputs:
      target:
        type: string
        required: true

permissions:
  contents: read

jobs:
  make:
    name: make ${{ inputs.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
      - if: inputs.target == 'test-flink'
        uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "25"
      - name: Install Maven
        if: inputs.target == 'test-flink'
        run: |
          mvn -B -q dependency:unpack -Dartifact=org.apache.maven:apache-maven:3.10.3:tar.gz:bin \
            -DoutputDirectory="$RUNNER_TEMP"
          echo "$RUNNER_TEMP/apache-maven-3.10.3/bin" >> "$GITHUB_PATH"
      - run: make "$TARGET"
        env:
          TARGET: ${{ inputs.target }}
      - name: Keep the input that failed
        if: failure() && inputs.target == 'fuzz'
        uses: actions/upload-artifact@v4
        with:
          name: fuzz-inputs
          path: "**/testdata/fuzz"
