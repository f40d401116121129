name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      - run: rustup component add clippy rustfmt
      - run: cargo xtask test

  # These have no software runtimes, so the suite runs on the CPU and the interpreter.
  other-platforms:
    name: test on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      CI: "false"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.94 --profile minimal
      - run: cargo +1.94 test --locked --package restride-cpu --package restride-cli --package restride-tests --tests
      - run: cargo +1.94 run --locked -- doctor
