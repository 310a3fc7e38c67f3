# On ROCStories. BART-MTL: a classifier tells human texts from three kinds of negative.
extends: hint/roc
task: multi-task
