"""The options of every command. Each is declared once, which gives its flag, its keyword and its help.

`--help` loads these modules, so they must not import anything slow.
"""
