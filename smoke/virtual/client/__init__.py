"""A PJRT client that has a slice's devices and no chips.

A framework loads `libvirtualtpu.so` in place of libtpu, and gets the table of functions from `api`. Each
function is marked with `@serves`, and takes the `Tpu` and PJRT's argument.
"""
