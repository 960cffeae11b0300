"""A model of the memory that a TPU's compiler gives to a partitioned program.

| part | models |
| --- | --- |
| `padding` | the tiles in which an array is stored |
| `fusion` | which values are stored at all, going by their `readers` and `opcodes`; it gives `steps` |
| `schedule` | the order of those steps |
| `liveness` | which arrays share memory, the peak, and what recomputing can take from it |
| `estimate` | all of that for a whole program, as a range |
"""
