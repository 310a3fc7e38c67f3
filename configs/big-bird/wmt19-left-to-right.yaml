# The yardstick: a left-to-right Transformer of the size of big-bird/wmt19, on the same batches.
extends: big-bird/wmt19
task: left-to-right
