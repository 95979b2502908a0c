name: Set up
description: The versions of Rust and Python that the project is checked with, and room for torch.

runs:
  using: composite
  steps:
    # A newer clippy has new warnings, and those should not fail an unrelated change.
    - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
      shell: bash
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    # torch and its CUDA libraries take several GB, and the runner's disk is mostly full of toolchains.
    - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      shell: bash
