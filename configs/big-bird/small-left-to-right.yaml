# The yardstick: a left-to-right Transformer of the size of big-bird/small, on the same batches.
extends: big-bird/small
task: left-to-right
dropout: 0.1  # It learns from every token and has no random canvases, so without this it overfits.
decoding:
  end_penalty: 0
