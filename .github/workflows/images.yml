# Certifies every file in images/. On main it publishes what passed, and the status page.
name: images
on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: images-${{ github.ref }}
env:
  REPOSITORY: ghcr.io/${{ github.repository }}
jobs:
  matrix:
    runs-on: ubuntu-24.04
    outputs:
      targets: ${{ steps.matrix.outputs.targets }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - id: matrix
        run: nox -s ci -- list

  certify:
    needs: matrix
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      id-token: write
      packages: write
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.matrix.outputs.targets) }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - if: github.ref != 'refs/heads/main'
        run: nox -s ci -- certify "$TARGET"
      - if: github.ref == 'refs/heads/main'
        uses: sigstore/cosign-installer@v4.1.2
      - if: github.ref == 'refs/heads/main'
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          nox -s ci -- certify "$TARGET" --repository "$REPOSITORY" --keyless
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: certificate-${{ matrix.target }}
          path: out/certificates

  # Runs only where the variable TPU_TARGET names a target, on a TPU VM that is a runner labelled `tpu`.
  hardware:
    needs: certify
    if: github.ref == 'refs/heads/main' && vars.TPU_TARGET != ''
    runs-on: [self-hosted, tpu]
    timeout-minutes: 60
    permissions:
      contents: read
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - uses: sigstore/cosign-installer@v4.1.2
      - env:
          TARGET: ${{ vars.TPU_TARGET }}
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          nox -s ci -- on-tpu "$TARGET" --repository "$REPOSITORY" --keyless
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: certificate-on-hardware
          path: out/certificates

  status:
    needs: [certify, hardware]
    if: ${{ !cancelled() && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-24.04
    environment: github-pages
    permissions:
      contents: read
      id-token: write
      pages: write
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v8
        with:
          pattern: certificate-*
          path: out/certificates
      - run: nox -s status -- out/certificates --repository "${REPOSITORY,,}"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: out/status
      - uses: actions/deploy-pages@v5
