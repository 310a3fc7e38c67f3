"""A made-up contrastive test, and a scorer whose scores are given."""

from dataclasses import dataclass, field

from longloom.data_shards.sources.files import File
from longloom.eval.contrast.accuracy import score_test
from longloom.eval.contrast.groups import ContrastiveTest, Group, read_test
from tests.samples import toy_documents


def write_files(folder, source, target, starts):
    paths = [folder / name for name in ("test.en", "test.de", "groups.txt")]
    for path, lines in zip(paths, (source, target, starts), strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return paths


def write_toy_test(folder, groups=6):
    """In the toy languages. A wrong candidate has its words reversed, or lacks one."""
    source, target = [], []
    for document in toy_documents(groups, 5, sizes=(2,)):
        before, right = document["target"]
        for words in (right.split(), right.split()[::-1], right.split()[1:]):
            source.append(" <SEP> ".join(document["source"]))
            target.append(f"{before} <SEP> {' '.join(words)}")
    return write_files(folder, source, target, range(0, len(source) + 1, 3))


def read(paths, limit=None):
    return read_test(*map(File, paths), limit)


@dataclass
class Given:
    """A candidate's text is its score."""

    window: int = 100
    most_context: int | None = None
    own_context: int = 0
    settings: str = "score:log-probability"
    seen: list = field(default_factory=list)

    def fits(self, source, target):
        return len("".join(target)) <= self.window

    def scores(self, sources, targets):
        self.seen += zip(sources, targets, strict=True)
        return [float(target[-1]) for target in targets]


def result(wins, context=0, step=20, test="a", **scorer):
    """A stored result in which these groups were won."""
    groups = [Group(("c",), f"{test}{number}", ("k",), ("1", "2")) for number in range(len(wins))]

    class Winning(Given):
        def scores(self, sources, targets):
            pairs = zip(sources, targets, strict=True)
            return [float(target[-1]) * (-1) ** wins[int(source[-1][1:])] for source, target in pairs]

    return score_test(Winning(**scorer), ContrastiveTest(groups), context, step)
