"""The compilers behind the virtual TPU. Each runs in a helper process, and has one function:

    compile_program(source: Source, stage: Stage) -> Program | Refusal

`open` is the XLA that jaxlib ships, with a model of the TPU's memory. `libtpu` is the real compiler.
"""
