# The yardstick: a left-to-right Transformer of the size of big-bird/small, on the same batches.
extends: big-bird/small
task: left-to-right
# It learns from every token and has no random canvases, so it needs fewer steps, and dropout.
steps: 1900
dropout: 0.1
decoding:
  end_penalty: 0
