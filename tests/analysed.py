"""Run folders with a small random model, for `probe`, `analyse` and `human`."""

from longloom.eval.findings import Findings, digest_of_texts
from tests.compared import HOSTILE
from tests.samples import begun, lively_model, make_corpus, save_model, tiny_recipe

STORIES = [
    ["Ann was cold, so she shut the door.", "Then she lit the stove.", "It did not work."],
    ["The dog barked at the cat.", "The cat ran after dinner.", "So the boy chased the dog."],
    ["We baked a cake.", "Nobody ate the cake because it was hard.", "We finally fed the birds."],
    ["Bo found a coin.", "He washed it and then sold it.", "He bought an apple."],
    ["The rain fell.", "I stayed inside."],
    ["It ended."],
]


def probed_corpus(folder):
    records = [{"prompt": f"Day {n} began.", "sentences": story} for n, story in enumerate(STORIES)]
    return make_corpus(folder, records, test=records)


def story_run(corpus, folder, seed, **keys):
    """Its model is of step 1, and has been evaluated on 24 prompts. Each story ends in the run's seed."""
    plan = begun(tiny_recipe(corpus, folder, **keys))
    save_model(plan.task, lively_model(plan.task, seed), plan.run.model)
    samples = [
        {
            "prompt": f"Prompt {n} was set.",
            "text": f"Story {n} says {' '.join(HOSTILE[:3])} </script>. It is number {seed}.",
            "reference": f"A person wrote {n}. It went on to {n}. It ended at {n}.",
        }
        for n in range(24)
    ]
    findings = Findings(
        1, {"corpus": "c0ffee", "split": "test", "records": 24}, {"b-1": 0.3}, {"b-1": "b-1|x:y"}
    )
    findings.samples, findings.test_set = samples, digest_of_texts(s["prompt"] for s in samples)
    findings.store(plan.run, "test-24")
    return plan.run
