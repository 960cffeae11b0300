"""Installs this bundle, with no network: python install.py --prefix DIR"""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    sys.dont_write_bytecode = True
    # The files beside this one import each other by their names in tpuenv. They have no folders of their own,
    # since Kaggle's uploader leaves folders out.
    for package in ("tpuenv", "tpuenv._internal.prefix", "tpuenv._internal.utils"):
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [os.path.dirname(os.path.abspath(__file__))]
    importlib.import_module("tpuenv._internal.prefix.place").main()
