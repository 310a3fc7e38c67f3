"""Decoding at fixed shapes, against the plain path, whose own tests compare it with a full pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import longloom
from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.trainer import compiler as compiler_module
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.decoding.cache import Encoded
from longloom.trainer.decoding.fixed import FixedDecoder, Lookahead, sample_fixed
from longloom.trainer.decoding.nucleus import sample_nucleus
from longloom.trainer.decoding.step_compiler import StepCompiler
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.sampling import sample_stories
from longloom.trainer.tasks.task import make_task
from longloom.trainer.tasks.translation.insertion import decode_by_insertion
from longloom.trainer.tasks.translation.left_to_right import decode_left_to_right
from tests.flash_on_cpu import flash_everywhere
from tests.samples import lively_model, save_model, tiny_recipe, toy_documents, translation_task

PROMPTS = [f"{'Go on. ' * (number % 7)}{number}" for number in range(14)]
DOCUMENTS = [record["source"] for record in toy_documents(6, 5)]
METHODS = ["big-bird", "left-to-right"]


class Counting:
    """A back end that runs each graph as it was traced. `fullgraph` makes a graph break a failure."""

    def __init__(self):
        self.graphs, self.copied_inputs = 0, []

    def __call__(self, graph, inputs):
        self.graphs += 1
        # A CUDA graph copies each input whose address is not static, and is not recorded if it writes to one.
        marks = [node.meta.get("tensor_dict", {}) for node in graph.graph.find_nodes(op="placeholder")]
        self.copied_inputs += [
            tensor
            for tensor, mark in zip(inputs, marks, strict=True)
            if not mark.get("_dynamo_static_input_type")
        ]
        return graph


def compiling_with(backend):
    return StepCompiler("fp32", lambda step, device: compiler_module.compiled(step, device, backend))


class Untraced(StepCompiler):
    """Fixed shapes, without the seconds that tracing takes."""

    def __init__(self):
        super().__init__("fp32")
        self.shapes = set()

    def run(self, step, shape, *arguments, changed=()):
        self.shapes.add((step, shape))
        return step(*arguments)


@pytest.fixture(autouse=True)
def no_earlier_graphs():
    torch.compiler.reset()


@torch.no_grad()
def saved_translator(corpus, folder, method, **keys):
    """Random, and with layers so strong that every input changes what it writes."""
    task = translation_task(corpus, task=method, **keys)
    model = lively_model(task)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight *= 2
    model.body.output.bias.zero_()[END_OF_SLOT] = 1.5
    return save_model(task, model, folder)


def no_repeats(logits, drafts):
    for row, draft in enumerate(drafts):
        logits[row, list(draft.tokens[-2:])] = -torch.inf
    return logits


@torch.no_grad()
def test_static_caches_give_the_full_passs_states_as_they_grow_and_rows_leave_and_start_again(corpus):
    body = lively_model(make_task(tiny_recipe(corpus, "unused", max_tokens=200), corpus)).body
    targets = torch.randint(200, (3, 140), generator=torch.Generator().manual_seed(0))
    sources, later, compiler = [[5, 6, 7], [8], [9, 10]], list(range(10, 50)), Untraced()
    FixedDecoder(body, Packed.of([[3] * 9] * 5), compiler).feed(targets[:1, :9].expand(5, -1))
    decoder = FixedDecoder(body, Packed.of(sources), compiler)
    decoder.feed(targets[:, :40])
    decoder.keep(torch.tensor([2, 1]))
    decoder.restart([0], Encoded.of(body, Packed.of([[3, 3], later])), [1])
    states = torch.stack([decoder.advance(column) for column in targets[[2, 1], 40:].T], 1)
    expected = body(Packed.of([later, sources[1]]), Packed.of([targets[2, 40:], targets[1]]))
    torch.testing.assert_close(states[0], expected[:100], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(states[1], expected[-100:], atol=1e-4, rtol=1e-4)
    assert len(compiler.shapes) == 3


@pytest.mark.parametrize(("top_p", "temperature"), [(0.9, 0.7), (0.01, 2.0), (1.0, 1.0), (0.9, 0.0)])
def test_a_fixed_number_of_tries_draws_the_plain_samplers_tokens_step_after_step(top_p, temperature):
    plain = [np.random.default_rng(seed) for seed in range(5)]
    ahead = [Lookahead(np.random.default_rng(seed)) for seed in range(5)]
    for logits in torch.randn(20, 5, 300, generator=torch.Generator().manual_seed(0)):
        expected = sample_nucleus(logits, top_p, temperature, plain).tolist()
        assert sample_fixed(logits, top_p, temperature, ahead, Untraced(), 8) == expected


def test_stories_are_the_plain_ones_from_a_few_whole_graphs(exported):
    plain, backend = longloom.load(exported, precision="fp32"), Counting()
    teller = replace(plain, compiler=compiling_with(backend))
    for options in [
        {"batch": 4},
        {"batch": 7, "top_p": 0.5, "temperature": 1.3, "seed": 1},
        {"batch": 1, "temperature": 0},
        {"batch": 3, "rules": [no_repeats]},
    ]:
        expected = plain.write(PROMPTS, max_tokens=20, **options)
        assert teller.write(PROMPTS, max_tokens=20, **options) == expected
    assert len({len(story.text) for story in expected}) > 3
    assert teller.compiler.works and backend.graphs == 3  # The sampler, and two lengths of prompts.
    assert max(tensor.ndim for tensor in backend.copied_inputs) == 2  # No cache.


@pytest.mark.parametrize("method", METHODS)
def test_translations_are_the_plain_ones_from_a_few_whole_graphs(parallel, tmp_path, method):
    plain = longloom.load(saved_translator(parallel, tmp_path / "model", method), precision="fp32")
    backend = Counting()
    translator = replace(plain, compiler=compiling_with(backend))
    for documents in (DOCUMENTS[1:4], [*DOCUMENTS, ["cat"]]):
        expected = plain.translate_documents(documents)
        assert translator.translate_documents(documents) == expected
    assert len({document.iterations for document in expected}) > 1
    assert translator.compiler.works and 1 <= backend.graphs <= 3
    assert not any(tensor.is_floating_point() for tensor in backend.copied_inputs)  # No cache, and no weight.


def test_insertion_at_fixed_shapes_is_the_plain_one_with_the_flash_kernel(parallel, tmp_path, monkeypatch):
    plain = longloom.load(saved_translator(parallel, tmp_path / "model", "big-bird"), precision="fp32")
    documents, translator = [*DOCUMENTS * 3, ["cat"]], replace(plain, compiler=Untraced())
    expected = [plain.translate_documents(documents, skip_finished=skip) for skip in (False, True)]
    with flash_everywhere(monkeypatch) as calls:
        found = [translator.translate_documents(documents, skip_finished=skip) for skip in (False, True)]
    assert found == expected and calls and 1 < len(translator.compiler.shapes) <= 4


def crashing(graph, inputs):
    raise RuntimeError("There is no C++ compiler.")


def skewing(graph, inputs):
    return lambda *given: [1.01 * output for output in graph(*given)]


def forgetting(graph, inputs):
    """It writes to copies of the caches."""
    return lambda *given: graph(*(tensor.clone() for tensor in given))


def freezing(graph, inputs):
    """As a replay that never sees its new inputs, once the graph is recorded."""
    outputs = []

    def run(*given):
        outputs.append(graph(*given))
        return outputs[:2][-1]

    return run


@pytest.mark.parametrize("backend", [crashing, skewing, forgetting, freezing])
def test_a_faulty_compiler_costs_one_warning_and_changes_no_story(corpus, tmp_path, caplog, backend):
    task = make_task(tiny_recipe(corpus, "unused", random_model__layers=1), corpus)
    plain = longloom.load(save_model(task, lively_model(task), tmp_path / "model"), precision="fp32")
    teller, rows = replace(plain, compiler=compiling_with(backend)), []
    expected = plain.write(PROMPTS[:3], max_tokens=12)
    assert teller.write(PROMPTS[:3], max_tokens=12) == expected
    teller.model.body.decoder.register_forward_pre_hook(lambda module, given: rows.append(len(given[0])))
    assert teller.write(PROMPTS[:3], max_tokens=12) == expected
    assert caplog.text.count("goes on uncompiled") == 1 and max(rows) == 3


class Answering(TorchFunctionMode):
    """Counts the `tolist` calls on the meta device, and answers them. Any other read of it fails."""

    def __init__(self, token):
        super().__init__()
        self.reads, self._token = 0, token

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is not torch.Tensor.tolist or not arguments[0].is_meta:
            return function(*arguments, **options or {})
        self.reads += 1
        return [[self._token, 0] if arguments[0].ndim == 2 else self._token] * len(arguments[0])


def count_steps(body):
    steps = []
    body.decoder.register_forward_pre_hook(lambda module, given: steps.append(given[0].device.type))
    return steps


@torch.no_grad()
@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_a_step_of_sampling_reads_the_device_once(task, temperature):
    body, sampling = (
        task.build_model().body.eval().to("meta"),
        Sampling(max_tokens=4, temperature=temperature),
    )
    steps, randoms = count_steps(body), [np.random.default_rng(0)] * 4
    with Answering(50) as host:
        written = sample_stories(body, task.layout, [[5, 6]] * 4, sampling, randoms, 2, compiler=Untraced())
    assert written == [[50] * 3] * 4
    assert steps == ["meta"] * 8 and host.reads == 6  # A story's first step only reads its opening.


@pytest.mark.parametrize("method", METHODS)
def test_a_step_of_translation_reads_the_device_once(parallel, tmp_path, method):
    plain = longloom.load(saved_translator(parallel, tmp_path / "model", method), precision="fp32")
    model = plain.model.to("meta")
    offsets, limits = torch.zeros(len(plain.pieces), device="meta"), plain.limits(plain.card.decoding)
    decode = decode_by_insertion if method == "big-bird" else decode_left_to_right
    steps = count_steps(model.body)
    with torch.no_grad(), Answering(50) as host:
        decode(model, [[[5]], [[6] * 3]], offsets, replace(limits, length_ratio=1), Untraced())
    assert host.reads > 3 and steps == ["meta"] * host.reads


def test_int8_says_that_it_is_not_compiled_and_writes_all_the_same(exported, caplog):
    teller = longloom.load(exported, precision="int8", compile=True)
    assert teller.generate("Go.", max_tokens=9) == longloom.load(exported, precision="int8").generate(
        "Go.", max_tokens=9
    )
    assert teller.compiler is None and "uncompiled, because it computes in int8" in caplog.text


def test_a_planner_is_compiled_with_its_writer(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(StepCompiler, "of", lambda body, precision: Untraced())
    keys = {"task": "plan-and-write", "hint__order_weight": 0, "hint__similarity_weight": 0}
    task = make_task(tiny_recipe(corpus, "unused", **keys), corpus)
    folder = save_model(task, lively_model(task), tmp_path / "model")
    plain, teller = (longloom.load(folder, precision="fp32", compile=on) for on in (False, True))
    assert teller.generate(PROMPTS[:2], max_tokens=9) == plain.generate(PROMPTS[:2], max_tokens=9)
    assert teller.compiler.shapes and teller.planner.compiler.shapes and plain.planner.compiler is None


def test_the_commands_take_the_fixed_path_only_when_asked(cli, exported, parallel, tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(StepCompiler, "of", lambda body, precision: made.append(Untraced()) or made[-1])
    (text := tmp_path / "text.txt").write_text("Red cat. Old dog.\n")
    translator = saved_translator(parallel, tmp_path / "model", "left-to-right")
    for command in (("generate", exported, "Go.", "--max-tokens=9"), ("translate", translator, text)):
        plain = cli(*command, "--precision=fp32", "--json").json
        assert not made
        assert cli(*command, "--precision=fp32", "--json", "--compile").json == plain
        assert made.pop().shapes


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_inductor_passes_the_checks_and_in_fp32_changes_no_story(exported, precision):
    teller = longloom.load(exported, device="cpu", precision=precision, compile=True)
    written = teller.write(PROMPTS[:3], max_tokens=30)
    assert teller.compiler.works
    if precision == "fp32":
        assert written == longloom.load(exported, precision="fp32").write(PROMPTS[:3], max_tokens=30)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_inductor_changes_no_translation(parallel, tmp_path, method):
    folder = saved_translator(parallel, tmp_path / "model", method)
    plain, compiled = (
        longloom.load(folder, device="cpu", precision="fp32", compile=on) for on in (False, True)
    )
    assert compiled.translate(DOCUMENTS) == plain.translate(DOCUMENTS) and compiled.compiler.works
