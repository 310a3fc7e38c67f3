"""Scores any grammar filter of `longloom probe` on the test split of an acceptability corpus.

python benchmarks/scripts/grammar_accuracy.py CORPUS FILTER...
"""

import sys

from longloom.data_shards.corpus import Corpus
from longloom.eval.evaluators.grammar import grammar_tallies
from longloom.eval.probes.grammar import load_filter
from longloom.eval.statistics.bootstrap import interval
from longloom.trainer.hardware import choose_device

records = list(Corpus(sys.argv[1]).records("test"))
for name in sys.argv[2:]:
    scores = load_filter(name, choose_device("auto"))([r["sentences"][0] for r in records], lambda done: None)
    outcomes = [(record["acceptable"], score >= 0.5) for record, score in zip(records, scores, strict=True)]
    for metric, tally in grammar_tallies(outcomes).items():
        print("{} {}: {:.3f} ({:.3f} to {:.3f})".format(name, metric, tally.value, *interval(tally)))
