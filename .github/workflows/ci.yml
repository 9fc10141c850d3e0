name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lint:
    uses: ./.github/workflows/make.yml
    with:
      target: lint

  build:
    needs: lint
    strategy:
      fail-fast: false
      matrix:
        target: [test-quick, test, test-flink, dist]
    uses: ./.github/workflows/make.yml
    with:
      target: ${{ matrix.target }}
