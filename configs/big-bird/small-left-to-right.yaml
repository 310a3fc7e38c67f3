# The yardstick: a left-to-right Transformer of the size of big-bird/small, on the same batches.
extends: big-bird/small
task: left-to-right
decoding:
  end_penalty: 0
