# A grammar filter for `probe`. Give data=CORPUS, made by `longloom prepare acceptability` from CoLA.
extends: judge/relatedness
task: grammar
epochs: 3
batch: 32  # Sentences.
micro_batch: 16
lr: 3e-5
dropout: 0.1
max_tokens: 128
checkpoint_every: 100
