"""`%run` this file in a notebook, to get `%%tpuenv`. It leaves no name behind."""


def _load() -> None:
    import importlib.util
    import os

    from IPython.core.getipython import get_ipython

    path = os.path.join(os.path.dirname(__file__), "cells.py")
    spec = importlib.util.spec_from_file_location("tpuenv_cells", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.load_ipython_extension(get_ipython())


if __name__ == "__main__":
    _load()
del _load
