"""Locked, reproducible and certified environments for Google TPUs.

Programs use `tpuenv.api`. A package whose name starts with an underscore is private.
"""
