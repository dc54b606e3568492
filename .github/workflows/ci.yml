name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  native:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    container:
      image: debian:12
      # The sanitizers need address randomisation off, which Docker's default profile forbids.
      options: --security-opt seccomp=unconfined
    timeout-minutes: 180
    env:
      CCACHE_DIR: /ccache
    steps:
      - uses: actions/checkout@v7
      - uses: actions/cache@v6
        with:
          path: /ccache
          key: ccache-${{ matrix.arch }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.arch }}-
      # This also compares the bits of both architectures, with ARM64 under qemu.
      - if: matrix.arch == 'amd64'
        run: .ci/run
      - if: matrix.arch == 'arm64'
        run: ./dev demo && ./dev test
      - run: ./dev test pytorch
      - run: ./dev package
      - if: matrix.arch == 'amd64'
        run: ./dev test wheels
      - name: Benchmark alone
        run: build/bin/lanewise bench > build/bench.txt && cat build/bench.txt
      - name: Benchmark beside the peers
        if: github.event_name == 'push'
        run: ./dev bench
      - uses: actions/upload-artifact@v7
        with:
          name: lanewise-${{ matrix.arch }}
          path: |
            build/bench.json
            build/bench.txt
            build/packages/*.deb
            build/wheels/*.whl

  # It stands alone, so that the figures for real ARM64 cores come soon and whatever else fails.
  voices-on-arm64:
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04-arm
    container: debian:12
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: ./dev bench voice
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: voice-benchmark-arm64
          path: build/bench.json

  with-conda-forge:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
          generate-run-shell: false
      - run: ./dev test deploy -m conda
      - run: ./dev test newest

  publish:
    if: github.ref_type == 'tag'
    needs: [native, with-conda-forge]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v7
      - uses: docker/setup-buildx-action@v4
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: names
        uses: docker/metadata-action@v6
        with:
          images: ghcr.io/${{ github.repository }}
          tags: |
            type=semver,pattern={{version}}
            type=semver,pattern={{major}}.{{minor}}
      - uses: docker/build-push-action@v7
        with:
          context: .
          file: docker/Dockerfile
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ steps.names.outputs.tags }}
          build-args: |
            VERSION=${{ steps.names.outputs.version }}
            REVISION=${{ github.sha }}
            SOURCE=${{ github.server_url }}/${{ github.repository }}
