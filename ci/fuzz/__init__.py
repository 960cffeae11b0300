"""Coverage-guided fuzzing of the project's own parsers: `python -m ci.fuzz [NAME] [--seconds N]`."""
