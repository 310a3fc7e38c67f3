"""The manual's commands and programs, page by page.

The tutorial is run as it is written. The guides are run at tiny scale, on stand-ins for the files they name.
"""

import csv
import gzip
import os
import re
import shutil
import sys
from contextlib import chdir
from itertools import starmap
from pathlib import Path

import pyarrow.parquet
import pytest

from longloom import configs
from longloom.launch.cli.main import main
from tests.contrastive import write_toy_test
from tests.data_shards.test_formats import save
from tests.manual import PAGES, commands_of, programs_of, readers_module
from tests.processes import running
from tests.samples import toy_documents

pytestmark = pytest.mark.slow

SAMPLE = Path(configs.__file__).parent / "demo" / "sample"
# These pages give the commands behind long measurements, or need a cluster. tests/clusters runs the latter.
NOT_RUN = ("results.md", "performance.md", "clusters.md")
GUIDES = [
    name
    for name in PAGES
    if name not in (*NOT_RUN, "tutorial.md", "recipes.md") and (commands_of(name) or programs_of(name))
]
SHORT = "steps=2 batch=2 lanes=2 shuffle_window=16 validation_limit=4 evaluation.actors=0 precision=fp32"
TINY = {
    "hint": "backbone=random sampling.max_tokens=32",
    "judge": "backbone=random",
    "translate": "max_tokens=64",
    "big-bird": "random_model.width=32 max_tokens=64 translation.vocabulary=400 tuning.limit=2",
}
SMALLER = {
    "scale=small": "scale=tiny",
    "26758/2000/2000": "20/5/5",
    "backbone=openai-community/gpt2": "backbone=distilbert/distilgpt2",
}


def at_tiny_scale(words):
    words = [SMALLER.get(word, word) for word in words]
    if words[0] == "train":
        own = [word for word in words if word.startswith("backbone=")]
        words += [*SHORT.split(), *TINY[words[1].partition("/")[0]].split(), *own]
    return words


def write(name, lines):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_stories():
    shutil.copy(SAMPLE / "stories.csv", ".")
    shutil.copytree(SAMPLE / "books", "novels")
    _, *rows = csv.reader((SAMPLE / "stories.csv").read_text(encoding="utf-8").splitlines())
    for stem, own in (("test.", rows[:20]), ("valid.wp_", rows[20:40]), ("test.wp_", rows[40:60])):
        write(f"{stem}source", [row[0] for row in own])
        write(f"{stem}target", [" ".join(row[1:]) for row in own])
    write("stories.txt", [" ".join(row[2:]) for row in rows[:20]])
    write("rival.txt", [" ".join(row[1:4]) for row in rows[:20]])
    write("geschichten.txt", [f"Am {day}. Mai zog Lena um. Es regnete." for day in range(1, 21)])
    save(Path("tales.xlsx"), {"cue": [row[0] for row in rows], "tale": [" ".join(row[1:]) for row in rows]})
    turns = (
        ({"role": "user", "content": row[0]}, {"role": "assistant", "content": " ".join(row[1:])})
        for row in rows
    )
    pyarrow.parquet.write_table(pyarrow.table({"messages": list(map(list, turns))}), "chats.parquet")
    write("prompts.txt", [row[0] for row in rows[:3]])
    write("story.txt", [" ".join(rows[0])])
    write("male.txt", ["Tom", "Omar"])
    write("female.txt", ["Maya", "Kate"])
    for name, own in (("in_domain_train.tsv", rows[:40]), ("in_domain_dev.tsv", rows[40:50])):
        write(name, [f"s\t1\t\t{row[1]}\ns\t0\t*\t{' '.join(sorted(row[1].split()))}" for row in own])


def write_translations():
    def pairs(count, seed):
        return [(d["source"][0], d["target"][0]) for d in toy_documents(count, seed, sizes=(1,))]

    for seed, (stem, count) in enumerate({"train": 200, "talks": 40, "val": 6, "dev": 6, "test": 6}.items()):
        sources, targets = zip(*pairs(count, seed), strict=True)
        write(f"{stem}.en", sources)
        write(f"{stem}.de", targets)
    write("news-commentary.de-en.tsv.gz", [f"{target}\t{source}" for source, target in pairs(20, 8)])
    write("letter.txt", sources)
    Path("contrapro").mkdir()
    for file, name in zip(write_toy_test(Path("contrapro")), ("en", "de", "sentence_groups"), strict=True):
        file.rename(f"contrapro/{name}.txt")
    write("wmt19.google.de", targets)
    write("wmt19.bergamot.de", [target.partition(" ")[2] for target in targets])
    marked = {"test-src.en.sgm": sources, "test-ref.de.sgm": targets, "newstest2019-ende-ref.de.sgm": targets}
    for name, texts in marked.items():
        kind = "srcset" if "src" in name else "refset"
        document = '<doc sysid="ref" docid="d{}">\n<seg id="1">{}</seg>\n</doc>'
        write(name, [f'<{kind} setid="t">', *starmap(document.format, enumerate(texts)), f"</{kind}>"])


def write_synthetic_answers():
    with Path("study/tasks.csv").open(encoding="utf-8-sig", newline="") as file:
        tasks = [row["task"] for row in csv.DictReader(file)]
    Path("answers").mkdir()
    header = "task,rater,fluency_1,coherence_1,fluency_2,coherence_2,errors_1a,errors_1b,errors_2a,errors_2b"
    write("answers/synthetic.csv", [header, *(f"{task},synthetic,A,A,A,A,,order,,order" for task in tasks)])


def must_run(line):
    with pytest.raises(SystemExit) as stop:
        main(at_tiny_scale(line.split()))
    assert not stop.value.code


@pytest.fixture(scope="module")
def desk(tmp_path_factory, shared_ray):
    """What a reader has by the time a page names it."""
    with chdir(tmp_path_factory.mktemp("desk")):
        write_stories()
        write_translations()
        must_run("prepare stories stories.csv --test test.source --out corpora/roc")
        must_run("prepare books novels --out corpora/books")
        for run, direction in (("en-de", "train.en train.de"), ("de-en", "train.de train.en")):
            must_run(f"prepare parallel {direction} --out corpora/{run}")
            must_run(f"train big-bird/small data=corpora/{run} out=runs/{run}")
        for seed, run in enumerate(("bart-0", "bart-1", "hint-0", "hint-1")):
            must_run(f"train hint/roc data=corpora/roc out=runs/{run} seed={seed} hint.order_weight=0.1")
            must_run(f"evaluate runs/{run} corpora/roc")
        must_run("train hint/roc data=corpora/roc out=runs/gpt-2 backbone=distilbert/distilgpt2")
        for run, copy in (("bart-0", "bart"), ("hint-0", "hint"), ("hint-0", "roc")):
            shutil.copytree(f"runs/{run}", f"runs/{copy}")
        return Path.cwd()


def output_of(words):
    named = [word.removeprefix("out=") for word in words if word.startswith("out=")]
    return named[0] if named else words[words.index("--out") + 1] if "--out" in words else None


@pytest.fixture
def own_desk(desk, tmp_path):
    with chdir(shutil.copytree(desk, tmp_path / "desk")), readers_module(Path.cwd()):
        yield


@pytest.mark.parametrize("page", GUIDES)
def test_a_page_can_be_followed(page, own_desk, cli):
    for _, *words in commands_of(page):
        if words == ["demo"]:  # It has a test of its own.
            continue
        if out := output_of(words):
            shutil.rmtree(out, ignore_errors=True)
        if words[:2] == ["human", "import"]:
            write_synthetic_answers()
        outcome = cli(*at_tiny_scale(words))
        assert outcome.code == 0, f"{words}\n{outcome.err}"
        assert Path(out).exists() if out else outcome.out.strip(), words
    [evaluation] = Path("runs/hint-0/evaluations").iterdir()
    exec("\n".join(programs_of(page)).replace("step-00002000", evaluation.stem), {})


def typed(script, folder):
    """What a shell prints for these lines, with this Python and this checkout's Longloom."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = f'longloom() {{ python -m longloom "$@"; }}\n{script}'
    with running(["bash", "-ec", script], folder, PATH=path) as job:
        assert job.process.wait() == 0, job.out + job.err
        return job.out


def tutorials_commands():
    prose = re.sub(r"```.*?```", "", PAGES["tutorial.md"].read_text(encoding="utf-8"), flags=re.DOTALL)
    return re.findall(r"^    (\S.*)", prose, re.MULTILINE)


def perplexities(text, *systems):
    """From the last table in which each system's row starts with its perplexity."""
    return [float(re.findall(rf"^{system} +(\d+\.\d+)", text, re.MULTILINE)[-1]) for system in systems]


def test_the_tutorials_commands_give_what_it_shows(tmp_path):
    shown = PAGES["tutorial.md"].read_text(encoding="utf-8")
    printed = typed("\n".join(tutorials_commands()), tmp_path)
    record = re.search(r"One record, as it was read:.*?(?=\n```)", shown, re.DOTALL)[0]
    assert record in printed
    assert perplexities(printed, "bart", "aux") == pytest.approx(perplexities(shown, "bart", "aux"), rel=0.1)
    assert (tmp_path / "report" / "report.html").exists()


def test_the_tutorials_python_needs_only_the_stories(tmp_path):
    shown = PAGES["tutorial.md"].read_text(encoding="utf-8")
    (tmp_path / "tutorial.py").write_text("\n".join(programs_of("tutorial.md")), encoding="utf-8")
    printed = typed(f"{tutorials_commands()[0]}\npython tutorial.py", tmp_path)
    systems = "BART", "With objectives"
    assert perplexities(printed, *systems) == pytest.approx(perplexities(shown, *systems), rel=0.1)
    assert 15 < float(printed.split()[-1]) < 60  # The words in four short sentences.
