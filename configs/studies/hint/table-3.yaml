# Guan et al. (2021), Table 3. Give data=WP_CORPUS books=BOOK_CORPUS. It shares Table 2's post-training.
extends: hint/table-2
title: "HINT's Table 3: WritingPrompts"
paper: hint/table-3
corpora:
  data: {kind: stories, records: 26758, held_out: 2000, tokens: 216}
  books: {kind: books, records: 6700000, tokens: 200}
phases:
  post-train: {corpus: books, recipe: hint/post-train}
  fine-tune: {corpus: data, recipe: hint/wp}
  judge: {corpus: data, recipe: judge/relatedness}
systems:
  Seq2Seq: {fine-tune: hint/wp-seq2seq}
  Plan&Write: {fine-tune: hint/wp-plan-and-write}
  GPT-2: {fine-tune: hint/wp-gpt-2}
  BART: {fine-tune: hint/wp}
  BART-MTL: {fine-tune: hint/wp-mtl}
  BART-Post: {post-train: hint/post-train-denoising, fine-tune: hint/wp}
  HINT: {post-train: hint/post-train, fine-tune: hint/wp}
  HINT w/o Sen: {post-train: hint/post-train-no-sen, fine-tune: hint/wp}
  HINT w/o Dis: {post-train: hint/post-train-no-dis, fine-tune: hint/wp}
  HINT w/o Sen&Dis: {post-train: hint/post-train-lm, fine-tune: hint/wp}
  Golden: {}
settings:
  metrics: [ppl, bpb, b-1, b-2, lr-5, sr-10, d-4]
scales:
  paper:
    data.draw: 26758/2000/2000
