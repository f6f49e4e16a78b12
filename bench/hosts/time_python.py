"""Times a Python host before and after fusenorm, and prints the samples as suite.py describes."""

import copy
import functools
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fusenorm
import numpy as np

from bench.driver.turns import rotation

Run = Callable[[], object]


def show(case: str, **seconds: list[float]) -> None:
    print(json.dumps({"case": case, "seconds": seconds}))


def in_turns(seconds: float, **runs: Run) -> dict[str, list[float]]:
    deadline = time.perf_counter() + seconds
    rounds = itertools.takewhile(
        lambda n: n < 5 or time.perf_counter() < deadline, itertools.count()
    )
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _, name in rotation(list(runs), rounds):
        times[name].append(timeit.timeit(runs[name], number=1))
    return times


def compare(case: str, before: Run, after: Run, seconds: float) -> None:
    show(case, **in_turns(seconds, before=before, after=after))


def time_numpy() -> None:
    x, weight = np.ones((1, 768), np.float32), np.ones(768, np.float32)
    names = {"x": x, "w": weight, "y": x.copy(), "r": x.copy(), **vars(fusenorm)}
    for call in (
        "layer_norm(x, w, w)",
        "layer_norm(x, w, w, out=y)",
        "rms_norm(x, w)",
        "add_layer_norm(x, r, w, w)",
        "add_rms_norm(x, r, w)",
    ):
        samples = timeit.repeat(call, number=10_000, repeat=75, globals=names)
        show(f"1x768, {call}", fusenorm=[seconds / 10_000 for seconds in samples])


def time_torch(name: str, shapes: list[tuple[int, int]]) -> None:
    import torch
    import transformers
    from fusenorm.torch import patch

    torch.set_grad_enabled(False)
    decoder = "SmolLM2" in name
    family: Any = transformers.AutoModelForCausalLM if decoder else transformers.AutoModel
    model = family.from_pretrained(name, dtype=torch.float32)
    options = {"logits_to_keep": 1} if decoder else {}
    patched = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    swapped = patch(patched).swapped

    def whole(network: Any, ids: Any) -> Run:
        return lambda: network(ids, **options)

    def norms(network: Any, ids: Any) -> Run:
        """Replays the norms' calls of one forward pass."""
        calls: list[tuple[Any, Any]] = []
        hooks = [
            network.get_submodule(each).register_forward_pre_hook(lambda *call: calls.append(call))
            for each in swapped
        ]
        network(ids, **options)
        for hook in hooks:
            hook.remove()

        def replay() -> None:
            for module, arguments in calls:
                module(*arguments)

        return replay

    for shape in shapes:
        ids, what = torch.randint(1000, 2000, shape), f"{shape[0]}x{shape[1]} tokens"
        compare(f"{what}, norms", norms(model, ids), norms(patched, ids), 0.5)
        compare(f"{what}, whole", whole(model, ids), whole(patched, ids), 12)


def time_backward(rows: int, cols: int) -> None:
    """Forward and backward together, with gradients for x and the parameters."""
    import torch

    x, weight, bias = (
        torch.randn(shape, requires_grad=True) for shape in ((rows, cols), cols, cols)
    )
    dy, functional = torch.randn(rows, cols), torch.nn.functional

    def both(norm: Any, *inputs: Any) -> Run:
        return lambda: torch.autograd.grad(norm(*inputs), inputs, dy)

    for name, inputs in (("layer_norm", (x, weight, bias)), ("rms_norm", (x, weight))):
        theirs = functools.partial(
            lambda f, x, *rest: f(x, (cols,), *rest), getattr(functional, name)
        )
        compare(
            f"{rows}x{cols}, {name}",
            both(theirs, *inputs),
            both(getattr(fusenorm, name), *inputs),
            3,
        )


def time_onnxruntime(library: str) -> None:
    import onnxruntime
    from fusenorm.onnx import rename_norms
    from ort_minilm import fused_minilm, published_minilm, token_feed

    model = fused_minilm()
    models = {
        "untouched": Path(published_minilm()).read_bytes(),
        "fused": model.SerializeToString(),
    }
    rename_norms(model)
    models["fusenorm"] = model.SerializeToString()

    def session(serialized: bytes, profile: str | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(library)
        # An idle session's threads would spin against the other's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, profile
        return onnxruntime.InferenceSession(serialized, options)

    def norm_seconds(serialized: bytes, feed: dict[str, Any]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            profiled = session(serialized, f"{folder}/profile")
            for _ in range(15):
                profiled.run(None, feed)
            events = json.loads(Path(profiled.end_profiling()).read_text())
        nodes: dict[str, list[float]] = {}
        for event in events:
            if "LayerNorm" in event.get("args", {}).get("op_name", ""):
                nodes.setdefault(event["name"], []).append(event["dur"])
        return sum(statistics.median(each) for each in nodes.values()) / 1e6

    def measure(shape: tuple[int, int]) -> None:
        """The faster of the two models without fusenorm counts."""
        feed, what = token_feed(shape), f"{shape[0]}x{shape[1]} tokens"
        runs = {
            name: functools.partial(session(each).run, None, feed) for name, each in models.items()
        }
        times = in_turns(8, **runs)
        faster = min(("untouched", "fused"), key=lambda name: statistics.median(times[name]))
        show(
            f"{what}, norms",
            **{name: [norm_seconds(models[name], feed)] for name in (faster, "fusenorm")},
        )
        show(f"{what}, whole", **{name: times[name] for name in (faster, "fusenorm")} | times)

    measure((1, 16))
    measure((8, 128))


if __name__ == "__main__":
    match sys.argv[1]:
        case "numpy":
            time_numpy()
        case "smollm2":
            time_torch("HuggingFaceTB/SmolLM2-135M-Instruct", [(1, 1), (1, 128)])
        case "minilm":
            time_torch("sentence-transformers/all-MiniLM-L6-v2", [(1, 16), (8, 128)])
        case "backward":
            for shape in ((32, 768), (512, 768), (256, 4096), (2048, 1024)):
                time_backward(*shape)
        case "onnxruntime":
            time_onnxruntime(os.environ["FUSENORM_ONNXRUNTIME"])
