# Moves the pins once a week, and proposes the change only when every changed target certifies.
name: relock
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  relock:
    runs-on: ubuntu-24.04
    outputs:
      targets: ${{ steps.relock.outputs.targets }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - id: relock
        run: nox -s ci -- relock
      - uses: actions/upload-artifact@v7
        with:
          name: lockfiles
          path: |
            lockfiles
            examples/*/lockfiles

  certify:
    needs: relock
    if: needs.relock.outputs.targets != '[]'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.relock.outputs.targets) }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v8
        with:
          name: lockfiles
      - env:
          TARGET: ${{ matrix.target }}
        run: nox -s ci -- certify "$TARGET"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: certificate-${{ matrix.target }}
          path: out/certificates

  propose:
    needs: certify
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v8
        with:
          name: lockfiles
      - uses: actions/download-artifact@v8
        with:
          pattern: certificate-*
          path: out/certificates
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          nox -s ci -- propose
