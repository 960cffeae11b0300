"""Takes the place of the `libtpu` package on the virtual TPU, where the environment lacks that.

vLLM takes a machine for a TPU only if it can import this name. `hooks` gives this module, and the
real one, a `configure_library_path` that does nothing.
"""


def get_library_path() -> str:
    """Gives no path. With one that isn't TPU_LIBRARY_PATH, jax takes the library for the newest release."""
    return ""
