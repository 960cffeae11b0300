"""Installs this bundle, with no network: python install.py --prefix DIR"""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    sys.dont_write_bytecode = True
    # The files beside this one import each other as a package. They have no folder of their own, since
    # Kaggle's uploader leaves folders out.
    sys.modules["bundle"] = types.ModuleType("bundle")
    sys.modules["bundle"].__path__ = [os.path.dirname(os.path.abspath(__file__))]
    importlib.import_module("bundle.place").main()
