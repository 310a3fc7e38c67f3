"""Write three versions of one story: python examples/write_stories.py runs/demo/fine-tune"""

import sys

import longloom

PROMPT = "Nora opened a small bakery by the harbour."

model = longloom.load(sys.argv[1])
for story in model.write([PROMPT] * 3, seed=1):
    print(PROMPT, *story.sentences, sep="\n  ")
