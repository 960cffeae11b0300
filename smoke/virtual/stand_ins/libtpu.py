"""Takes the place of the `libtpu` package on the virtual TPU, where the environment lacks that.

vLLM takes a machine for a TPU only if it can import this name.
"""


def get_library_path() -> str:
    """Gives no path. With one that isn't TPU_LIBRARY_PATH, jax takes the library for the newest release."""
    return ""
