# The yardstick and teacher of big-bird/plus: a left-to-right model of its size, with its rate and training time.
extends: big-bird/small-left-to-right
steps: 5400
lr: 0.01
dropout: 0.2
checkpoint_every: 1350
tuning:
  end_penalties: []
