# Beyond the paper, at the size of big-bird/small. Add distil=MODEL, such as a run of its left-to-right twin.
extends: big-bird/small
translation:
  aligned: true
  weigh_sentences: true
  tree_share: 0.6
steps: 6400
lr: 0.01
checkpoint_every: 1600
tuning:
  end_penalties: [1, 1.5, 2, 2.5, 3]
