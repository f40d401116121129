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
