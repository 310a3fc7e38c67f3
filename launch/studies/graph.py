"""From a study's configuration to its stages. Those with one fingerprint are one stage."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from longloom.errors import InputError
from longloom.eval.analyses import CONTRAST, PREFERENCE, SPEED
from longloom.eval.judges import check_judge
from longloom.eval.metrics.custom import UserMetric
from longloom.eval.metrics.names import metric_name
from longloom.eval.scoring import MODEL_METRICS, needs_teacher
from longloom.eval.speed import processor_name
from longloom.launch.studies.config import StudyConfig
from longloom.launch.studies.data_stages import Prepare, Teach, address
from longloom.launch.studies.estimates import Sizes
from longloom.launch.studies.fingerprints import deciding_keys, fingerprint_of, tuning_mark
from longloom.launch.studies.measurements import Contrast, Measurement, Time, contrastive_test
from longloom.launch.studies.models import StudyModels
from longloom.launch.studies.probes import BuildProbes, Probe
from longloom.launch.studies.runs import Evaluate, EvaluateUntrained, Train, translation_options
from longloom.launch.studies.stage import Stage
from longloom.launch.studies.study_file import JUDGE_PHASE, slug
from longloom.plugins import Plugin
from longloom.storage.locations import absolute, is_writable
from longloom.trainer.recipe import Judges, Recipe
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.hint.text_task import TextTask
from longloom.trainer.tasks.pretrained_translation.opening import is_pretrained
from longloom.trainer.tasks.task import task_class


def _uses_teacher(recipe: Recipe) -> bool:
    return task_class(recipe.task).uses_teacher(recipe)


def _folders(recipe: Recipe) -> dict[str, Any]:
    """The models that are given as folders, under names that hold in any working folder."""
    names = {"backbone": recipe.backbone, "teacher": recipe.teacher, "distil": recipe.distil}
    given = {key: Path(name).expanduser() for key, name in names.items() if name and name != "random"}
    return {key: str(path.resolve()) for key, path in given.items() if path.is_dir()}


class Graph:
    def __init__(self, config: StudyConfig, corpora: Mapping[str, Prepare], may_fetch: bool = False) -> None:
        """Without `may_fetch`, a model of the hub that is not on this machine counts by its name."""
        self._config, self._corpora = config, corpora
        self.models = StudyModels(config.out, may_fetch)
        self._opened = {key: stage.corpus() for key, stage in corpora.items()}
        self._sizes = {key: Sizes.of(self._opened[key], s.spec, config.split) for key, s in corpora.items()}
        self._marks = {key: (self._opened[key] or stage).fingerprint for key, stage in corpora.items()}
        self._runs = {path.name.rpartition("-")[2]: path for path in (config.out / "runs").glob("*")}
        self._stages: dict[str, Stage] = {}
        self._test = contrastive_test(config)
        of_metrics = list(map(self.models.of_metric, config.metrics))
        self._metrics = [metric for metric, _ in of_metrics]
        self._metric_marks = {metric: mark for metric, mark in of_metrics if mark}
        self._judges, self._judging, self._judge_marks = Judges(), list[Stage](), dict[str, Any]()
        for aspect, judge in config.judges.items():
            self._add_judge(aspect, judge)
        self.evaluations: list[Evaluate] = []
        for seed in config.seeds:
            for system in filter(config.systems.get, config.systems):
                self._add_system(system, seed)
        scoring = self.evaluations[0].recipe
        for stage in self.evaluations:
            if "ppl" in stage.metrics and stage.recipe.max_tokens != scoring.max_tokens:
                raise InputError(f"{stage.system} has its own max_tokens, so ppl would not compare. Use bpb.")
        self.evaluations += [
            self._evaluate(n, None, scoring) for n, steps in config.systems.items() if not steps
        ]
        self.measurements = [stage for own in self.evaluations for stage in self._measure(own)]
        self.stages = [*corpora.values(), *self._teachers(), *self._stages.values()]
        """Each comes after those that it needs."""

    @property
    def runs(self) -> list[Train]:
        return [stage for stage in self._stages.values() if isinstance(stage, Train)]

    @property
    def goals(self) -> list[Stage]:
        """Those whose results stand in the table."""
        return [*self.evaluations, *self.measurements]

    @property
    def widest(self) -> Recipe:
        """The recipe with the most workers, by which the machines are chosen."""
        recipes = [run.recipe for run in self.runs] or [self.evaluations[0].recipe]
        return max(recipes, key=lambda recipe: recipe.workers)

    def _add_judge(self, aspect: str, judge: Recipe | str) -> None:
        if isinstance(judge, str):
            check_judge(judge, aspect)
            path, self._judge_marks[aspect] = (
                address(absolute(judge)),
                self.models.mark(str(find_model(judge))),
            )
        else:
            stage = self._train(aspect, JUDGE_PHASE, judge, None)
            path, self._judge_marks[aspect] = stage.recipe.out, stage.fingerprint
            self._judging.append(stage)
        setattr(self._judges, aspect, path)

    def _add_system(self, system: str, seed: int) -> None:
        stage = None
        for phase, recipe in self._config.systems[system].items():
            if not self._config.study.phases[phase].trains:
                if seed == self._config.seeds[0]:  # No seed changes it.
                    self.evaluations.append(self._evaluate(system, None, recipe, is_untrained=True))
                return
            sampling = replace(recipe.sampling, seed=recipe.sampling.seed + seed)
            own = replace(recipe, seed=seed, sampling=sampling)
            stage = self._train(system, phase, own, stage)
        if stage:
            self.evaluations.append(self._evaluate(system, stage, own))

    def _train(self, system: str, phase: str, recipe: Recipe, earlier: Train | None) -> Train:
        config, key = self._config, self._config.study.phases[phase].corpus
        corpus, own = self._corpora[key], deciding_keys(recipe)
        own["backbone"] = self.models.mark(recipe.backbone, is_used=earlier is None)
        if earlier is None:
            recipe = replace(recipe, backbone=self.models.settled(recipe.backbone))
        if _uses_teacher(recipe):
            teacher = self._teacher(recipe, key)
            own["teacher"] = self.models.mark(teacher, is_teacher=True)
            recipe = replace(recipe, teacher=self.models.settled(teacher) or None)
        if recipe.distil and is_pretrained(recipe.distil):
            own["distil"] = self.models.mark(recipe.distil)
            recipe = replace(recipe, distil=self.models.settled(recipe.distil))
        elif recipe.distil:
            own["distil"] = self.models.mark(str(find_model(recipe.distil)))
        mark = fingerprint_of(own, self._marks[key], earlier and earlier.fingerprint)
        twin = self._stages.get(mark)
        if isinstance(twin, Train) and twin.tuning != tuning_mark(recipe):
            mark = fingerprint_of(mark, tuning_mark(recipe))  # A run folder holds one tuned model.
        stage = self._stages.get(mark)
        if not isinstance(stage, Train):
            title = f"{phase} {system}" + ("" if phase == JUDGE_PHASE else f", seed {recipe.seed}")
            is_read_only = not is_writable(corpus.output)
            cache = recipe.cache or (address(config.out / "cache") if is_read_only else None)
            recipe = replace(
                recipe,
                data=address(corpus.output),
                out=address(self._runs.get(mark) or config.out / "runs" / f"{slug(title)}-{mark}"),
                init=earlier.recipe.out if earlier else None,
                cache=cache and address(absolute(cache)),
                **_folders(recipe),
                deepspeed=recipe.deepspeed and address(absolute(recipe.deepspeed)),
            )
            stage = self._stages[mark] = Train(
                name=title,
                fingerprint=mark,
                out=config.out,
                needs=(corpus, *filter(None, [earlier])),
                recipe=recipe,
                phase=phase,
                sizes=self._sizes[key],
            )
        stage.systems.append(system)
        return stage

    def _evaluate(
        self, system: str, model: Train | None, recipe: Recipe, is_untrained: bool = False
    ) -> Evaluate:
        config, sizes = self._config, self._sizes["data"]
        recipe = replace(recipe, data=address(self._corpora["data"].output), **_folders(recipe))
        task = task_class(recipe.task)
        unmeasurable = MODEL_METRICS if getattr(task, "why_no_likelihood", "") else ()
        metrics = [name for name in self._metrics if not model or name not in unmeasurable]
        if model and not metrics:
            raise InputError(
                f"{system} has none of these metrics. Add one that scores its texts, such as b-1."
            )
        records = min(sizes.held_out, config.limit or sizes.held_out)
        teacher = self._teacher(recipe, "data")
        is_taught = any(needs_teacher(name) for name in config.metrics)
        shared: list[object] = [
            self._marks["data"],
            config.split,
            records,
            self.models.mark(teacher, is_taught, is_teacher=True),
        ]
        if is_taught:
            recipe = replace(recipe, teacher=self.models.settled(teacher) or None)
        shared.append(self._judge_marks)
        # An edited metric scores again, since scores of two signatures do not compare.
        shared += [UserMetric(metric).digest for metric in config.metrics if isinstance(metric, Plugin)]
        shared += self._metric_marks.values()
        own: list[object] = [model.fingerprint, model.tuning, recipe.precision] if model else []
        if is_untrained:
            own = [self.models.mark(recipe.backbone), translation_options(recipe), recipe.precision]
            recipe = replace(recipe, backbone=self.models.settled(recipe.backbone))
        sampling = recipe.sampling.settings() if model and issubclass(task, TextTask) else {}
        names = [metric_name(name) if name in self._metric_marks else name for name in metrics]
        mark = fingerprint_of(shared, own, sampling, names)
        # The same for every system and seed, so that MLflow shows their scores in one column.
        label = fingerprint_of(shared, recipe.precision, sampling | {"seed": None})[:6]
        stage = (EvaluateUntrained if is_untrained else Evaluate)(
            name=f"evaluate {system}" + (f", seed {recipe.seed}" if model else ""),
            fingerprint=mark,
            out=config.out,
            needs=(model or self._corpora["data"], *self._judging),
            model=model,
            recipe=recipe,
            model_mark=fingerprint_of(own, self._marks["data"]),
            system=system,
            split=config.split,
            limit=config.limit,
            metrics=metrics,
            judges=self._judges,
            label=f"{config.split}-{records}-{label}",
            sizes=sizes,
        )
        self._stages.setdefault(mark, stage)
        return stage

    def _measure(self, evaluation: Evaluate) -> list[Measurement]:
        if evaluation.is_of_references:
            return []
        config, recipe = self._config, evaluation.recipe
        title = evaluation.name.removeprefix("evaluate ")
        stages: list[Measurement] = []
        if CONTRAST in config.columns:
            test = self._test and self._test.digest
            stages.append(
                Contrast(
                    name=f"contrast {title}",
                    fingerprint=fingerprint_of(CONTRAST, evaluation.model_mark, test),
                    out=config.out,
                    needs=evaluation.needs,
                    evaluation=evaluation,
                    test=self._test,
                )
            )
        model = evaluation.model
        if (
            PREFERENCE in config.columns
            and model
            and not getattr(task_class(recipe.task), "why_no_likelihood", "")
        ):
            probes = self._probe_set()
            stages.append(
                Probe(
                    name=f"probe {title}",
                    fingerprint=fingerprint_of(PREFERENCE, evaluation.model_mark, probes.fingerprint),
                    out=config.out,
                    needs=(model, probes),
                    evaluation=evaluation,
                    probes=probes,
                )
            )
        if SPEED in config.columns:
            # With the processor, so that a study which moves to another machine times all its systems there.
            threads = recipe.threads or 1
            hardware = processor_name(), recipe.device, threads
            stages.append(
                Time(
                    name=f"time {title}",
                    fingerprint=fingerprint_of(SPEED, evaluation.fingerprint, hardware),
                    out=config.out,
                    needs=(evaluation,),
                    evaluation=evaluation,
                    threads=threads,
                )
            )
        for stage in stages:
            self._stages.setdefault(stage.fingerprint, stage)
        return stages

    def _probe_set(self) -> BuildProbes:
        config, corpus, sizes = self._config, self._corpora["data"], self._sizes["data"]
        records = min(sizes.held_out, config.probe_limit or sizes.held_out)
        paraphraser = list(map(self.models.of_probe, config.probe_paraphraser))
        grammar, grammar_mark = (
            self.models.of_probe(config.probe_filter) if config.probe_filter else (None, None)
        )
        encoder = self._teacher(Recipe(), "data")
        marks = [mark for _, mark in paraphraser], grammar_mark, self.models.mark(encoder, is_teacher=True)
        stage = BuildProbes(
            name="build probes",
            fingerprint=fingerprint_of("probes", self._marks["data"], config.split, records, marks),
            out=config.out,
            needs=(corpus,),
            data=address(corpus.output),
            design={
                "split": config.split,
                "limit": records,
                "paraphraser": [name for name, _ in paraphraser],
                "filter": grammar,
                "encoder": self.models.settled(encoder),
            },
            tokens=records * sizes.tokens,
        )
        self._stages.setdefault(stage.fingerprint, stage)
        return stage

    def _teacher(self, recipe: Recipe, key: str) -> str:
        corpus = self._opened[key]
        return recipe.teacher or (corpus.teacher if corpus else "")

    def _teachers(self) -> list[Teach]:
        """One for each corpus, before the runs that have the similarity loss."""
        found = []
        for key, corpus in self._corpora.items():
            runs = [r for r in self.runs if r.needs[0] is corpus and _uses_teacher(r.recipe)]
            if runs:
                found.append(
                    Teach(
                        name=f"teacher {key}",
                        fingerprint=fingerprint_of("teacher", sorted(run.fingerprint for run in runs)),
                        out=self._config.out,
                        needs=(corpus,),
                        recipes=[run.recipe for run in runs],
                        sizes=self._sizes[key],
                    )
                )
                for run in runs:
                    run.needs += (found[-1],)
        return found
