"""Write the training pairs that translate "it" as er, sie or es, each after its context, into JSON Lines.

python benchmarks/scripts/select_pronouns.py corpora/news pronouns.jsonl
"""

import json
import random
import re
import sys
from pathlib import Path

import longloom

IT = re.compile(r"\bit\b", re.IGNORECASE)
OTHER_SOURCES = re.compile(r"\b(he|she|her|they|them|you)\b", re.IGNORECASE)
PRONOUN = re.compile(r"\b(er|sie|es)\b")


def main(corpus: str, out: str) -> None:
    found: dict[str, list[dict[str, list[str]]]] = {"er": [], "sie": [], "es": []}
    for record in longloom.Corpus(corpus).records("train"):
        sources, targets = record["source"], record["target"]
        for place in range(1, len(sources)):
            pronouns = set(PRONOUN.findall(targets[place].lower()))
            if len(pronouns) == 1 and IT.search(sources[place]) and not OTHER_SOURCES.search(sources[place]):
                both = slice(place - 1, place + 1)
                found[pronouns.pop()].append({"source": sources[both], "target": targets[both]})
    print({pronoun: len(own) for pronoun, own in found.items()})
    found["es"] = random.Random(0).sample(found["es"], len(found["sie"]))  # Or it would swamp the others.
    lines = (json.dumps(pair) + "\n" for own in found.values() for pair in own)
    Path(out).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
