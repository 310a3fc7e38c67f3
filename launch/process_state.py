"""Leaving the caller's process as it was found, which in a notebook lives on after the job."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# Ray's threads outlive its shutdown, and abort the process if they find no token.
_KEPT_VARIABLES = {"RAY_AUTH_TOKEN"}


@contextmanager
def restoring_environment() -> Iterator[None]:
    """Ray, DeepSpeed and MLflow are set up through variables, and add hooks and filters of their own."""
    variables = dict(os.environ)
    excepthook = sys.excepthook
    try:
        with warnings.catch_warnings():
            yield
    finally:
        sys.excepthook = excepthook
        for name in os.environ.keys() - variables.keys() - _KEPT_VARIABLES:
            del os.environ[name]
        os.environ.update(variables)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For importing torch and DeepSpeed, of which the garbage collector would take a sixth."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # This moves all objects to the oldest generation, unexamined.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


@contextmanager
def restoring_torch() -> Iterator[None]:
    """Its number of threads and its global random state, which the loop seeds for dropout."""
    import torch

    threads = torch.get_num_threads()
    linear = (
        torch.nn.functional.linear
    )  # ZeRO stage 3 replaces it for good, with one that rounds differently.
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with torch.random.fork_rng(devices=range(gpus)):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.nn.functional.linear = linear
