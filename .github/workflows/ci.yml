# Each job only calls a script in launch/, which installs what it needs. So a failure here can be had on any machine.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # Nothing is built twice in a job, so neither is worth its disk space.
  CARGO_INCREMENTAL: "0"
  PIP_NO_CACHE_DIR: "1"
  UV_NO_CACHE: "1"

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: launch/lint

  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: launch/test

  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/setup
      - run: launch/wheels target/wheels x86_64 aarch64 sdist
      - run: launch/tutorial target/wheels/*x86_64.whl "$RUNNER_TEMP/home"
      - uses: actions/upload-artifact@v5
        with:
          name: wheels
          path: target/wheels
          if-no-files-found: error
