"""How each metric of a story agrees with people's ratings in OpenMEVA's mans_roc.json (Guan et al., 2021).

    python benchmarks/scripts/correlate_with_ratings.py mans_roc.json RELATEDNESS_JUDGE ORDER_JUDGE MODEL

MODEL gives the perplexity.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.stats import bootstrap, pearsonr, spearmanr

from longloom.data_shards.corpus import write_corpus
from longloom.data_shards.text.sentences import split_sentences
from longloom.eval.evaluators.kinds import make_request
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import score_texts
from longloom.trainer.recipe import Judges
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.hint.card import StoryCard

file, relatedness, order, model = sys.argv[1:]
items = list(json.loads(Path(file).read_text(encoding="utf-8")).values())
stories = [(item, story) for item in items for story in item["gen"].values()]
texts, prompts = [story["text"] for _, story in stories], [item["prompt"] for item, _ in stories]
ratings = np.array([fmean(story["score"]) for _, story in stories])

rows = score_texts(
    texts,
    ["b-1", "b-2", "lr-2", "sr-1", "relatedness", "order"],
    references=[[item["gold_response"]] for item, _ in stories],
    prompts=prompts,
    judges=Judges(relatedness, order),
).statistics
with tempfile.TemporaryDirectory() as folder:
    place = find_model(model)
    card = StoryCard.read(place)
    records = [{"prompt": p, "sentences": split_sentences(t)} for p, t in zip(prompts, texts, strict=True)]
    corpus = write_corpus(Path(folder), {"test": records}, kind="stories", conventions=card.conventions)
    request = make_request(
        card, model=place, step=card.step, corpus=corpus, split="test", limit=None, metrics=["ppl"]
    )
    rows |= evaluate_here(request).statistics
scores = {name: np.array([definition_of(name).formula(row) for row in own]) for name, own in rows.items()}
# D-4 belongs to a set of texts, so here each story is a set of its own.
scores["d-4"] = np.array([score_texts([text], ["d-4"]).metrics["d-4"] for text in texts])

# The stories of one prompt are resampled together.
by_prompt = np.arange(len(stories)).reshape(len(items), -1)
print(f"{len(stories)} stories\n{'metric':12} Pearson  Spearman (95% interval)")
for name, values in scores.items():

    def rank_correlation(picks, values=values):
        return spearmanr(values[by_prompt[picks].ravel()], ratings[by_prompt[picks].ravel()]).statistic

    everything = np.arange(len(items))
    low, high = bootstrap([everything], rank_correlation, n_resamples=1000, rng=0).confidence_interval
    linear = pearsonr(values, ratings).statistic
    print(f"{name:12} {linear:7.3f}  {rank_correlation(everything):.3f} ({low:.3f} to {high:.3f})")
