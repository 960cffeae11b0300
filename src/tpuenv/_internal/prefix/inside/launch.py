"""Starts the Jupyter kernel. Its packages come after the environment's own, so they replace none."""

import os
import runpy
import sys

if __name__ == "__main__":
    own_folder = sys.path.pop(0)
    sys.path.append(os.path.join(own_folder, "lib/python/site-packages"))
    # Shell commands in cells, such as `!pip install`, must find this environment first.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONSTARTUP"):
        os.environ.pop(name, None)
    # The machine's IPython settings and start-up files are for its own Python, and name packages that
    # this one lacks. Colab's settings name a kernel class, without which the kernel doesn't start.
    from IPython.core.application import SYSTEM_CONFIG_DIRS

    SYSTEM_CONFIG_DIRS.clear()
    sys.argv += ["--profile=tpuenv", "--IPKernelApp.auto_create=True"]
    runpy.run_module("ipykernel_launcher", run_name="__main__")
