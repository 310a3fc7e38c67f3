# Beyond the paper, at the size of big-bird/small. Add distil=MODEL, such as a run of big-bird/plus-left-to-right.
extends: big-bird/small
translation:
  aligned: true
  weigh_sentences: true
steps: 6400
lr: 0.01
checkpoint_every: 1600
tuning:
  end_penalties: [1, 1.5, 2, 2.5, 3]
