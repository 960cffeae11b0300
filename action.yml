name: tpuenv
description: Checks a project's TPU locks, certifies their images and rehearses a command, with no TPU
inputs:
  targets:
    description: The targets' names, with spaces between. The default is every one in images/.
    default: ""
  rehearse:
    description: A command to run on a virtual TPU, like "python train.py".
    default: ""
  accelerator:
    description: The type to certify and rehearse for. The default is each target's own.
    default: ""
  no-tpu:
    description: '"true" certifies the variant without libtpu, which stops at the level simulated.'
    default: "false"
  working-directory:
    description: The folder that holds images/.
    default: .
outputs:
  status:
    description: The folder with the badges, the certificates and the status page.
    value: ${{ runner.temp }}/tpuenv-status
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false
    # A cache is never saved again under a key that it has, so the key covers all that decides its content.
    - id: key
      name: Name the cache
      shell: bash
      env:
        INPUTS: ${{ toJSON(inputs) }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        short() { sha256sum | cut -c -16; }
        job=$(short <<<"$INPUTS")
        release=$(find src smoke images lockfiles -type f ! -name '*.pyc' -exec sha256sum {} + | LC_ALL=C sort | short)
        printf 'job=%s\nrelease=%s\n' "$job" "$release" >>"$GITHUB_OUTPUT"
    - name: Install tpuenv
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/tpuenv"
        "$RUNNER_TEMP/tpuenv/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Allow the user namespaces that the sandbox needs
      shell: bash
      run: sudo -n sysctl --quiet kernel.apparmor_restrict_unprivileged_userns=0 || true
    - uses: actions/cache@v5
      with:
        path: ${{ runner.temp }}/tpuenv-cache
        key: tpuenv-${{ steps.key.outputs.job }}-${{ steps.key.outputs.release }}-${{ hashFiles('**/lockfiles/*/manifest.json') }}
        restore-keys: tpuenv-${{ steps.key.outputs.job }}-
    - name: Check, certify and rehearse
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        TARGETS: ${{ inputs.targets }}
        REHEARSE: ${{ inputs.rehearse }}
        ACCELERATOR: ${{ inputs.accelerator }}
        NO_TPU: ${{ inputs.no-tpu }}
      run: |
        export TPUENV_CACHE="$RUNNER_TEMP/tpuenv-cache"
        "$RUNNER_TEMP/tpuenv/bin/python" -I "$GITHUB_ACTION_PATH/ci/action.py" "$RUNNER_TEMP/tpuenv-status"
