"""The virtual TPU: a machine with a slice's devices, on which programs are compiled and never run.

| part | is |
| --- | --- |
| `supervisor` | the process that starts the user's command, follows it and ends it |
| `report`, `findings` | what the supervisor makes of the `journal`, to which every process writes |
| `stage`, `chips`, `hardware` | the folder, variables, files and figures that show a process the machine |
| `hooks` | what runs as each Python process starts |
| `stand_ins/` | the `libtpu` package, for an environment without it |
| `client/` | the PJRT client, which frameworks load in place of libtpu |
| `compilers/`, `memory/` | what compiles a program, and estimates its memory |
| `cpu/` | what computes small values |
| `helpers` | the processes in which the last two run |

Only the standard library is imported before a framework is.
"""
