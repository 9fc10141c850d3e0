# These can find something new in code that has not changed.
name: Weekly

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  search:
    strategy:
      fail-fast: false
      matrix:
        target: [vulncheck, fuzz]
    uses: ./.github/workflows/make.yml
    with:
      target: ${{ matrix.target }}
