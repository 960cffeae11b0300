name: Set up
description: Python, nox, and the user namespaces that the sandbox needs
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.12"
    - shell: bash
      run: |
        python -m pip install --quiet nox
        sudo -n sysctl --quiet kernel.apparmor_restrict_unprivileged_userns=0 || true
