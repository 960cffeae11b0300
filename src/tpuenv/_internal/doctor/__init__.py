"""Turns a report of a broken environment into findings, by the same rules that `lock` obeys."""
