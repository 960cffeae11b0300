"""The smoke suite that runs inside an image.

| folder | holds |
| --- | --- |
| `checks/` | the pytest tests: each starts a probe, and judges what it measured |
| `harness/` | the runner, and the child processes that probes run in |
| `judging/` | the verdicts on measurements, and the causes of failures |
| `binary/` | what the loader would make of the installed binaries |
| `probes/` | the scripts that measure |
| `virtual/` | the virtual TPU, on which users' own programs run with no chip |
| `tasks/` | the training problems, with their right answers |
| `xla/` | PJRT's C API, and XLA's programs as protocol buffers |
| `model/` | the image's description, the machine, the report, and the tests that a user wrote |

Only probes import a framework, each in a fresh process, so no hang or abort can take the report with it.
"""
