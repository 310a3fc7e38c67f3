"""These need a CUDA device, but neither Ray, MLflow nor any download."""

import pytest
import torch
import torch.distributed as dist

import longloom
from longloom.launch.doctor.machine import devices
from longloom.launch.worker import run_worker
from longloom.trainer.backbones.attention import flash_works
from longloom.trainer.backbones.flex_attention import flex_works
from longloom.trainer.backbones.loading import body_to_train, open_backbone
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.hardware import computing_in
from longloom.trainer.loop import Loop
from longloom.trainer.ranks import OutOfGpuMemory, explaining_gpu_memory
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.step.compiled_passes import require_close
from longloom.trainer.tasks.task import make_task, training_stream
from tests.backbones import make_backbone
from tests.samples import begun, lively_model, losses, make_corpus, stories, tiny_recipe

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")]
PACKED = ["gpt2 by layer", "short t5", "mistral", "gemma2"]  # Between them, they ask for every kernel.


@pytest.fixture
def plain_corpus(tmp_path):
    return make_corpus(tmp_path / "corpus", stories(20), stories(4, 1))


def test_doctor_passes_the_devices():
    assert {finding.status for finding in devices()} == {"ok"}


def test_running_out_of_memory_names_micro_batch():
    with pytest.raises(OutOfGpuMemory, match="micro_batch"), explaining_gpu_memory():
        torch.empty(2 * torch.cuda.get_device_properties(0).total_memory, dtype=torch.uint8, device="cuda")


def test_the_flash_kernel_passes_its_check():
    assert flash_works(torch.device("cuda", 0), 64)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1)])
def test_states_are_the_cpus(plain_corpus, precision, tolerance):
    body = lively_model(make_task(tiny_recipe(plain_corpus, "unused"), plain_corpus)).body
    packed, gpu = Packed.of([[5, 6, 7], [8, 9], [10] * 40]), torch.device("cuda", 0)
    expected = body(packed, packed)
    with computing_in(precision, gpu):
        found = body.to(gpu)(to_device(packed, gpu), to_device(packed, gpu))
    torch.testing.assert_close(found.float().cpu(), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.timeout(900)
def test_the_kernels_of_other_backbones_pass_their_checks():
    gpu = torch.device("cuda", 0)
    assert flash_works(gpu, 64, True, True) and flash_works(gpu, 128, True, False)
    assert flex_works(gpu, torch.bfloat16, 64, False, False, True)  # T5's.
    assert flex_works(gpu, torch.bfloat16, 256, True, True, False)  # Gemma 2's.


def wide_backbone(kind, folder):
    """FlexAttention needs heads that are 16 wide."""
    changes = {"d_kv": 16} if "t5" in kind else {"n_head": 1} if "gpt2" in kind else {"head_dim": 16}
    return make_backbone(kind, folder, **changes)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1)])
@pytest.mark.parametrize("kind", PACKED)
def test_a_packed_backbones_losses_and_gradients_are_the_cpus(
    plain_corpus, tmp_path, kind, precision, tolerance
):
    keys = {"backbone": wide_backbone(kind, tmp_path / "b"), "max_tokens": 64, "hint__similarity_weight": 0}
    task = make_task(tiny_recipe(plain_corpus, "unused", **keys), plain_corpus)
    model, batch = task.build_model().eval(), task.batch(training_stream(task.recipe, plain_corpus).draws(1))

    def results(device, precision):
        with computing_in(precision, device):
            loss = model.to(device)(to_device(batch, device))["loss_lm"]
        return [x.detach().cpu() for x in (loss, *torch.autograd.grad(loss, list(model.body.parameters())))]

    expected, found = results(torch.device("cpu"), "fp32"), results(torch.device("cuda", 0), precision)
    require_close("the losses", found[:1], expected[:1], tolerance)
    require_close("the gradients", found[1:], expected[1:], tolerance)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["short t5", "mistral", "gemma2"])
def test_twice_the_window_takes_twice_the_memory(tmp_path, kind):
    folder, gpu = wide_backbone(kind, tmp_path), torch.device("cuda", 0)
    body = body_to_train(folder, open_backbone(folder)[0], seed=0, dropout=0.1, fresh=False).to(gpu)

    def peak(length):
        source, target = to_device([Packed.of([[5] * 8]), Packed.of([[6] * (length - 8)])], gpu)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with computing_in("bf16", gpu):
            states = body(source, target)
        states.sum().backward()
        return torch.cuda.max_memory_allocated() - before

    half, whole = (min(peak(length), peak(length)) for length in (4096, 8192))  # The first call compiles.
    assert whole < 2.3 * half


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("nccl", f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_a_short_run_learns_at_every_stage_and_its_model_writes(plain_corpus, process_group, tmp_path):
    for zero in range(4):
        out, keys = tmp_path / str(zero), {"device": "cuda", "precision": "bf16", "lr": 1e-2}
        run_worker(
            begun(tiny_recipe(plain_corpus, out, zero=zero, hint__similarity_weight=0, **keys)).recipe, 1
        )
        assert losses(out)[20] < losses(out)[1] - 1
        assert any(longloom.load(out, device="cuda").generate(["Day one.", "Day two."]))


@pytest.mark.parametrize("task", ["big-bird", "left-to-right"])
def test_translation_learns_with_every_optimizer_and_decodes(parallel, process_group, tmp_path, task):
    for zero, optimizer in enumerate(("adam", "muon", "sm3", "sm3")):
        out, keys = tmp_path / str(zero), {"device": "cuda", "precision": "bf16", "lr": 1e-2, "steps": 60}
        run_worker(
            begun(tiny_recipe(parallel, out, task=task, zero=zero, optimizer=optimizer, **keys)).recipe, 1
        )
        assert losses(out, "val_loss")[60] < losses(out, "val_loss")[10]
        assert all(longloom.load(out, device="cuda").translate(["red cat", "old dog"], end_penalty=5))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("kind", "zero"), [("stories", 0), ("stories", 2), ("parallel", 0)])
def test_a_compiled_run_is_replayed_and_learns_as_the_plain_one(
    plain_corpus, parallel, process_group, tmp_path, kind, zero
):
    data = plain_corpus if kind == "stories" else parallel
    keys = {"device": "cuda", "precision": "bf16", "zero": zero, "micro_batch": 2, "lr": 3e-3}
    keys |= {"hint__similarity_weight": 0} if kind == "stories" else {"optimizer": "sm3", "dropout": 0.1}
    counters = torch._dynamo.utils.counters["inductor"]
    skipped = counters["cudagraph_skips"]
    for on in (False, True):
        run_worker(begun(tiny_recipe(data, tmp_path / str(on), compile=on, **keys)).recipe, 1)
    assert not any("compile" in line for line in RunFolder(tmp_path / "True").take_worker_warnings())
    assert counters["cudagraph_skips"] == skipped
    plain, compiled = (losses(tmp_path / str(on), "val_loss") for on in (False, True))
    assert compiled == pytest.approx(plain, rel=0.03) and compiled[20] < compiled[10]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("kind", "rank"), [*((kind, 0) for kind in PACKED), ("mistral", 4)])
def test_a_packed_backbone_is_replayed_and_learns(plain_corpus, process_group, tmp_path, kind, rank):
    keys = {"device": "cuda", "precision": "bf16", "lr": 1e-2, "compile": True, "hint__similarity_weight": 0}
    keys |= {"backbone": wide_backbone(kind, tmp_path / "b"), "max_tokens": 64, "lora__rank": rank}
    counters, out = torch._dynamo.utils.counters["inductor"], tmp_path / "run"
    skipped = counters["cudagraph_skips"]
    run_worker(begun(tiny_recipe(plain_corpus, out, **keys)).recipe, 1)
    assert not any("failed its check" in line for line in RunFolder(out).take_worker_warnings())
    assert counters["cudagraph_skips"] == skipped
    assert losses(out, "val_loss")[20] < losses(out, "val_loss")[10]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("compile", [False, True])
def test_the_host_waits_for_the_gpu_only_at_logged_steps(plain_corpus, process_group, tmp_path, compile):
    keys = {"device": "cuda", "precision": "bf16", "hint__similarity_weight": 0, "compile": compile}
    recipe = begun(tiny_recipe(plain_corpus, tmp_path, log_every=20, checkpoint_every=20, **keys)).recipe
    loop = Loop(recipe, torch.device("cuda", 0))
    assert not compile or loop.compile()

    def forbid_waiting():
        torch.cuda.set_sync_debug_mode("error" if 5 <= loop.progress.step < 15 else "default")
        return False

    try:
        loop.train(forbid_waiting)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loop.progress.step == 20
