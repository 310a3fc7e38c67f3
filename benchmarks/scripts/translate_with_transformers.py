"""Translate a corpus's test split with a T5 model in stock `transformers`, into JSON Lines for `score`.

python benchmarks/scripts/translate_with_transformers.py google-t5/t5-small corpora/news stock.jsonl
"""

import json
import sys
from pathlib import Path

import transformers

import longloom

PROMPT = "translate English to German: "
BEAM, BATCH = 4, 16


def main(name: str, corpus: str, out: str) -> None:
    records = list(longloom.Corpus(corpus).records("test"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    sources = sorted({text for record in records for text in record["source"]}, key=lambda s: (len(s), s))
    found: dict[str, str] = {}
    for first in range(0, len(sources), BATCH):
        batch = sources[first : first + BATCH]
        inputs = tokenizer([PROMPT + text for text in batch], padding=True, return_tensors="pt")
        tokens = model.generate(**inputs, num_beams=BEAM, max_new_tokens=3 * inputs.input_ids.shape[1])
        found.update(zip(batch, tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True))
    lines = (record | {"translation": [found[text] for text in record["source"]]} for record in records)
    Path(out).write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
