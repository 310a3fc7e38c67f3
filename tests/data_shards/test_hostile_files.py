"""Whatever a file holds, the outcome is a result or a clear error."""

import bz2
import gzip
import json
import lzma
import random

import pytest

from longloom.errors import InputError
from longloom.launch.studies.study_file import load_study
from longloom.storage.hub import weight_files
from longloom.trainer.recipe_files import load_recipe
from tests.sources import lines_of

STORY = "Ann woke up.", "She made tea.", "It was hot."
SEGMENTS = '<seg id="1">A cat &amp; I.</seg>\n<seg id="2">It sat.</seg>\n'
PARALLEL = ["prepare", "parallel"]
# A file's name, what reads it, and a sound one.
FILES = {
    "stories.csv": (
        ["prepare", "stories"],
        'id,prompt,story\n1,{},"{} {}"\n2,Bo ran.,He fell.\n'.format(*STORY),
    ),
    "stories.tsv": (["prepare", "stories"], "\t".join(STORY) + "\nBo ran.\tHe fell.\tHe wept.\n"),
    "stories.jsonl": (
        ["prepare", "stories"],
        json.dumps({"prompt": STORY[0], "sentences": STORY[1:]}) + '\n{"text": "Go. Now."}\n',
    ),
    "stories.txt": (["prepare", "stories"], " ".join(STORY) + "\n\nBo ran. He fell.\n"),
    "book.txt": (
        ["prepare", "books", "--sentences=1"],
        "CHAPTER I\n\n" + "\n".join(STORY * 2) + "\n\n“Why?” he asked.\n",
    ),
    "cola.tsv": (["prepare", "acceptability"], "a\t1\t\tWe ran.\na\t0\t*\tRan we.\n"),
    "pairs.tsv": (PARALLEL, "source\ttarget\nA cat.\tEine Katze.\n\nA dog.\tEin Hund.\n\nNo.\tNein.\n"),
    "pairs.jsonl": (
        PARALLEL,
        '{"source": ["A cat."], "target": ["Eine Katze."]}\n{"source": "No.", "target": "Nein."}\n',
    ),
    "pairs.xml": (
        PARALLEL,
        f'<dataset id="d"><doc id="a" origlang="en"><src lang="en"><p>{SEGMENTS}</p></src>\n'
        f'<ref lang="de" translator="A"><p>{SEGMENTS}</p></ref></doc></dataset>',
    ),
    "pairs.tmx": (
        PARALLEL,
        '<tmx><header srclang="en"/><body><tu><tuv xml:lang="en"><seg>A cat.</seg></tuv>\n'
        '<tuv xml:lang="de"><seg>Eine <ph>x</ph>Katze.</seg></tuv></tu></body></tmx>',
    ),
    "chat.json": (
        ["prepare", "stories"],
        '[{"messages": [{"role": "user", "content": "Go."},\n{"role": "assistant", "content": "We went."}]}]',
    ),
    "marked.txt": (["prepare", "stories"], "\n".join(STORY) + "\n<|endoftext|>\nBo ran. He fell.\n"),
    "output.csv": (
        ["score"],
        'prompt,text,reference\nGo.,"We went, and fell.",We left.\nSit.,We sat.,We did.\n',
    ),
    "test.sgm": (
        ["score", "--metrics=bleu", "--ref", "FILE"],
        f'<refset trglang="de">\n<doc docid="a">\n<p>\n{SEGMENTS}</p>\n</doc>\n</refset>',
    ),
    "output.txt": (["score"], "{}|||{} {}\nBo ran.|||He fell.\n".format(*STORY)),
    "output.jsonl": (["score"], '{"prompt": "Go.", "text": "We went.", "reference": "We left."}\n' * 2),
    "recipe.yaml": (
        load_recipe,
        "extends: tiny/hint\nlr: &rate 1e-3\nevaluation:\n  metrics: [ppl, d-4]\nclip: *rate\n",
    ),
    "study.yaml": (
        load_study,
        "extends: hint/table-2\nsystems:\n  BART: {fine-tune: hint/roc}\nsettings:\n  seeds: [0, 1]\n",
    ),
}
PIECES = [
    *(bytes([byte]) for byte in b"\"',;\t\n\r\0\\{}[]<>&*:#-|= \xff"),
    *(
        b"null",
        b"true",
        b"[]",
        b"{}",
        b"1e999",
        b"9" * 5000,
        b"\\ud800",
        b"&#xD800;",
        b"&#99999999999;",
        b"<d>\n",
    ),
    *(
        b"[" * 3000,
        b'{"a":' * 3000,
        b"<p>" * 3000,
        b"\xef\xbb\xbf",
        b"\xe2\x80\xa8",
        b"${x}",
        b"!!python/name:os.getpid ",
    ),
]


def mutated(content, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(content) + 1)
        end = start + chance.choice((0, 0, 1, 8, 30))
        content = content[:start] + chance.choice((b"", 2 * content[start:end], *PIECES)) + content[end:]
    return content


@pytest.mark.parametrize("rounds", [12, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_gives_a_result_or_a_clear_error(cli, tmp_path, name, rounds):
    (reader, sound), file, chance = FILES[name], tmp_path / name, random.Random(name)

    def code(content, number):
        file.write_bytes(content)
        if callable(reader):
            try:
                return 0 if reader(str(file)) else 1
            except InputError:
                return 2
        out = ["--out", tmp_path / str(number)] * (reader[0] == "prepare")
        return cli(*(file if word == "FILE" else word for word in reader), file, *out).code

    assert code(sound.encode(), "sound") == 0
    for number in range(rounds):
        assert code(content := mutated(sound.encode(), chance), number) in (0, 2), content


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_bomb_is_refused_within_a_few_megabytes(tmp_path, pack):
    (file := tmp_path / "bomb").write_bytes(pack((b"a" * 999 + b"\n") * 10_000) * 50)
    read = []
    with pytest.raises(InputError, match="unpack it yourself"):
        read.extend(lines_of(file))
    assert len(read) < 10_000


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(12))


@pytest.mark.parametrize("load", [load_recipe, load_study])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "aliases included"),
        ("a: &a [*a]", "aliases included"),
        ("# x\n" * 60_000, "longer than 200,000"),
    ],
    ids=["laughs", "circle", "long"],
)
def test_yaml_has_limits(tmp_path, load, text, message):
    (file := tmp_path / "given.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load(str(file))


@pytest.mark.parametrize("name", ["../other.safetensors", "/etc/hostname", ".."])
def test_an_index_of_weights_names_nothing_outside_its_folder(tmp_path, name):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(InputError, match="not the name of a file in this folder"):
        weight_files(tmp_path)


@pytest.mark.parametrize("file", ["tokenizer_config.json", "special_tokens_map.json"])
@pytest.mark.parametrize("key", ["fast_tokenizer_files", "vocab", "merges_file"])
def test_a_tokenizer_names_nothing_outside_its_folder(tmp_path, file, key):
    from longloom.trainer.backbones.huggingface.pretrained import read_tokenizer
    from longloom.trainer.backbones.vocabulary import Vocabulary

    (folder := tmp_path / "model").mkdir()
    Vocabulary.of_bytes().save(folder, 8)
    (other := tmp_path / "tokenizer.1.0.json").write_bytes((folder / "tokenizer.json").read_bytes())
    for name in (str(other), f"../{other.name}"):
        (folder / file).write_text(json.dumps({key: [name] if key.endswith("s") else name}))
        with pytest.raises(InputError, match="outside its folder"):
            read_tokenizer(folder)


def test_a_newer_recipe_is_refused_before_its_keys(tmp_path):
    (file := tmp_path / "given.yaml").write_text("added: {a: {b: 1}}\nformat_version: 4", encoding="utf-16")
    with pytest.raises(InputError, match="version 4 of the longloom-recipe format"):
        load_recipe(str(file))
