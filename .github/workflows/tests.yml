name: tests
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: nox -s lint tests
      - run: nox -s lock -- --check

  other-systems:
    strategy:
      matrix:
        system: [macos-15, ubuntu-24.04-arm]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - run: nox -s portable
