"""The grammar filter's task: a judge that learns from labelled sentences, and draws no negatives."""

from collections.abc import Sequence

from longloom.data_shards.corpus import ACCEPTABILITY, Record
from longloom.data_shards.corpus.stream import Draw
from longloom.trainer.tasks.judge.card import GRAMMAR, GrammarCard
from longloom.trainer.tasks.judge.model import GRAMMAR_LABELS, JudgeBatch
from longloom.trainer.tasks.judge.task import JudgeTask
from longloom.trainer.tasks.task import NoKeys, in_micro_batches


class GrammarTask(JudgeTask):
    Keys = NoKeys
    corpus_kinds = (ACCEPTABILITY,)
    card_class = GrammarCard
    aspect = GRAMMAR
    _labels = GRAMMAR_LABELS
    _texts_in_a_record = 1

    def _check_corpus(self) -> None:
        """Any labelled sentence will do."""

    def micro_batches(self, draws: Sequence[Draw]) -> list[JudgeBatch]:
        records = sorted((draw.record for draw in draws), key=lambda r: len(r["sentences"][0]))
        return [self._batch(group) for group in in_micro_batches(records, self.recipe)]

    def _batch(self, records: Sequence[Record]) -> JudgeBatch:
        texts = [self.layout.read("", record["sentences"][0]) for record in records]
        labels = [float(record["acceptable"]) for record in records]
        return self.layout.batch(texts, labels, len(records), 0, self._files.pad)
