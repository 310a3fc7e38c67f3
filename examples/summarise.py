"""A task of your own: write a summary of a text, with a key and a metric that belong to it.

It learns from a corpus of stories whose prompts sum them up, as those of WritingPrompts do. For a table of
articles, run this from this folder:

    longloom prepare stories articles.csv --columns prompt=summary,text=article --out CORPUS
    longloom train hint/roc task=summarise:Summarise data=CORPUS out=RUN sentences_read=10
    longloom generate RUN "A long text. It goes on." --plugin summarise

`python summarise.py CORPUS RUN` tries it on two Ray workers, with a tiny model that writes only noise.
"""

import sys
from collections import Counter

import longloom


def word_f1(sample: longloom.Sample) -> float:
    """The overlap of words with the reference: ROUGE-1, but with words parted only at spaces."""
    written = Counter(sample.text.lower().split())
    wanted = Counter(sample.references[0].lower().split())
    return 2 * (written & wanted).total() / (written.total() + wanted.total())


class Summarise(longloom.TextTask):
    class Keys:
        sentences_read: int = longloom.key(20, "How many of a text's first sentences the model reads.", ge=1)

    default_metrics = ("ppl", word_f1)

    @staticmethod
    def texts(record: dict, keys: Keys) -> tuple[str, str]:
        """What the model reads, and what it should write."""
        return " ".join(record["sentences"][: keys.sentences_read]), record["prompt"]


if __name__ == "__main__":
    corpus, out = sys.argv[1:]
    run = longloom.train("tiny/hint", task=Summarise, sentences_read=3, data=corpus, out=out, workers=2)
    print(longloom.evaluate(run, corpus, cluster="none"))
    model = longloom.load(run, plugins=[Summarise])
    print(model.generate("Ann lost her kite in the wind. It flew over the hill. A boy brought it back."))
