"""Small corpora, recipes and models for tests."""

import random

import torch

from longloom.data_shards.corpus import write_corpus
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.trainer.plan import plan_run
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import make_task

WHO = ["Ann", "Bo", "The cat", "A boy", "We"]
WHAT = ["ran", "ate figs", "sang", "fell", "went home", "saw rain"]
LEXICON = {
    "one": "eins",
    "two": "zwei",
    "red": "rot",
    "cat": "Katze",
    "dog": "Hund",
    "sea": "Meer",
    "sun": "Sonne",
    "old": "alt",
    "hat": "Hut",
    "egg": "Ei",
    "ice": "Eis",
    "day": "Tag",
}


def stories(count, seed=0, sizes=(1, 2, 3, 4, 5)):
    chance = random.Random(seed)
    return [
        {
            "prompt": f"Day {seed}-{number} began.",
            "sentences": [
                f"{chance.choice(WHO)} {chance.choice(WHAT)}." for _ in range(chance.choice(sizes))
            ],
        }
        for number in range(count)
    ]


def make_corpus(folder, train, val=(), test=(), **options):
    splits = {"train": train, "val": val, "test": test}
    return write_corpus(folder, splits, kind="stories", teacher=DEFAULT_TEACHER, **options)


def toy_documents(count, seed=0, sizes=(1, 2, 3), easy=False):
    """A toy translation: other words, in reverse order. An easy source has more words, in a fixed order."""
    chance, records = random.Random(seed), []
    known, order = (sorted(LEXICON), sorted) if easy else (sorted(list(LEXICON)[:8]), list)
    for _ in range(count):
        texts = [order(chance.sample(known, chance.randint(3, 5))) for _ in range(chance.choice(sizes))]
        target = [" ".join(LEXICON[word] for word in reversed(words)) for words in texts]
        records.append({"source": [" ".join(words) for words in texts], "target": target})
    return records


def make_parallel(folder, documents=(), sentences=(), val=(), test=(), **options):
    splits = {
        "train": {"documents": documents, "sentences": sentences},
        "val": {"documents": val},
        "test": {"documents": test},
    }
    return write_corpus(folder, splits, kind="parallel", **options)


def translation_task(corpus, **keys):
    task = make_task(tiny_recipe(corpus, "unused", **keys), corpus)
    task.fill_caches([], lambda done, total: None)
    return task


def tiny_recipe(corpus, out, **keys):
    """The tiny recipe for the corpus's kind, on the CPU. A double underscore in a key stands for a dot."""
    keys = {"data": corpus.path, "out": out, "device": "cpu", **keys}
    return load_recipe(
        "tiny/big-bird" if corpus.kind == "parallel" else "tiny/hint",
        [f"{key.replace('__', '.')}={value}" for key, value in keys.items()],
    )


def begun(recipe):
    """The plan of a run whose folder and caches are ready for its workers."""
    plan = plan_run(recipe)
    plan.run.path.mkdir(parents=True, exist_ok=True)
    plan.prepare_data(lambda done, total: None)
    plan.begin("test")
    return plan


def losses(out, key="loss"):
    return {line["step"]: line[key] for line in RunFolder(out).metrics.read() if key in line}


def lively_model(task, seed=0):
    """The task's model with weights large enough for every input to matter, in its heads too."""
    model, chance = task.build_model().eval(), torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=chance)
        model.body.output.bias += 0.1 * torch.randn(len(model.body.output.bias), generator=chance)
    return model


def save_model(task, model, folder):
    folder.mkdir(parents=True)
    task.save_model(dict((*model.named_parameters(), *model.named_buffers())), 1, folder)
    return folder
