# Tests each change, and builds the wheels and the notebook image. A tag `v…` also publishes them.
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

env:
  RUST_VERSION: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The cluster tier needs root on Debian, and creates namespaces and cgroups.
    container:
      image: node:24-bookworm
      options: --privileged --init
      # containerd cannot keep its snapshots on the container's own overlay file system.
      volumes: [/root/.cache]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          curl -fsSL https://sh.rustup.rs | sh -s -- -y --profile minimal --default-toolchain "$RUST_VERSION"
          echo "$HOME/.cargo/bin" >>"$GITHUB_PATH"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/test
        env:
          KALE_TEST_CACHE: /root/.cache/kale-rs-tests

  wheel:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: x86_64 }
          - { runner: ubuntu-24.04-arm, architecture: aarch64 }
    runs-on: ${{ matrix.runner }}
    container: quay.io/pypa/manylinux_2_28_${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust, Python, and the static C library for the agent
        run: |
          dnf install -y glibc-static
          curl -fsSL https://sh.rustup.rs | sh -s -- -y --profile minimal --default-toolchain "$RUST_VERSION"
          printf '%s\n' "$HOME/.cargo/bin" /opt/python/cp312-cp312/bin >>"$GITHUB_PATH"
      - run: scripts/package
      - name: Check that the wheel is portable, and tag it so
        run: auditwheel repair --wheel-dir wheelhouse dist/*.whl
      - name: Run a notebook from the installed wheel
        run: |
          python3 -m venv /tmp/trial
          /tmp/trial/bin/pip install wheelhouse/*.whl
          /tmp/trial/bin/kale-rs run notebooks/quickstart.ipynb
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.architecture }}
          path: wheelhouse/*.whl

  image:
    needs: [test, wheel]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: wheel-x86_64
          path: wheels/dist
      # The context replaces the Dockerfile's stage `wheel`, so the image has the released wheel.
      - run: docker build --file deploy/Dockerfile --build-context wheel=wheels --tag notebook .
      - name: Push the image
        if: github.ref_type == 'tag'
        env:
          TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}-notebook:$GITHUB_REF_NAME"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker tag notebook "$image"
          docker push "$image"

  release:
    if: github.ref_type == 'tag'
    needs: [image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: wheel-*
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --repo "$GITHUB_REPOSITORY" ./*.whl
        env:
          GH_TOKEN: ${{ github.token }}
