# big-bird/small without sentence positions.
extends: big-bird/small
translation:
  sentence_positions: false
