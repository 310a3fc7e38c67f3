# On WritingPrompts. BART-MTL: a classifier tells human texts from three kinds of negative.
extends: hint/wp
task: multi-task
