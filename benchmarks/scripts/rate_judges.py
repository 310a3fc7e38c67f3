"""How the judges agree with people on those of OpenMEVA's ratings that chose none of their settings.

    python benchmarks/scripts/rate_judges.py mans_roc.json RELATEDNESS_JUDGE COHERENCE_JUDGE

The negatives of judge/coherence were chosen on every second prompt of three of the five systems.
"""

import json
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.stats import bootstrap, spearmanr

from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import score_texts
from longloom.trainer.recipe import Judges

CHOSEN_ON = ["fusion", "s2s", "gpt_kg"]

file, relatedness, coherence = sys.argv[1:]
items = list(json.loads(Path(file).read_text(encoding="utf-8")).values())
systems = list(items[0]["gen"])
stories = [(item["prompt"], item["gen"][system]) for item in items for system in systems]
rows = score_texts(
    [story["text"] for _, story in stories],
    ["relatedness", "coherence"],
    prompts=[prompt for prompt, _ in stories],
    judges=Judges(relatedness=relatedness, coherence=coherence),
).statistics

# Each array is [prompts, systems].
shape = len(items), len(systems)
ratings = np.reshape([fmean(story["score"]) for _, story in stories], shape)
scores = {name: np.reshape([*map(definition_of(name).formula, own)], shape) for name, own in rows.items()}
old_prompt, old_system = np.meshgrid(
    np.arange(len(items)) % 2 == 0, np.isin(systems, CHOSEN_ON), indexing="ij"
)
parts = {
    "Chosen on": old_prompt & old_system,
    "All the rest": ~(old_prompt & old_system),
    "Other systems": ~old_system,
    "Other systems and prompts": ~old_system & ~old_prompt,
}

print("Spearman's correlation with the ratings, and its 95% interval over prompts")
for title, part in parts.items():

    def correlations(picks, part=part):
        kept = part[picks]
        first, second = (
            spearmanr(own[picks][kept], ratings[picks][kept]).statistic for own in scores.values()
        )
        return np.array([first, second, second - first])

    prompts = np.flatnonzero(part.any(1))
    interval = bootstrap([prompts], correlations, n_resamples=1000, rng=0, method="percentile")
    print(f"{title}, {part.sum()} stories")
    for name, *figures in zip(
        [*scores, "difference"], correlations(prompts), *interval.confidence_interval, strict=True
    ):
        print("  {:12} {:.3f} ({:.3f} to {:.3f})".format(name, *figures))
