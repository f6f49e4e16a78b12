"""Times Python hosts before and after fusenorm: numpy, smollm2, minilm or onnxruntime LIBRARY."""

from __future__ import annotations

import copy
import json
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

Run = Callable[[], object]


def compare(what: str, before: Run, after: Run, seconds: float) -> None:
    """Prints each one's median, and the median ratio within a turn, which drift affects least."""
    times: tuple[list[float], list[float]] = [], []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times[0]) < 5:
        for side in (0, 1) if len(times[0]) % 2 else (1, 0):
            times[side].append(timeit.timeit((before, after)[side], number=1))
    ratio = statistics.median(old / new for old, new in zip(*times, strict=True))
    show(what, statistics.median(times[0]), statistics.median(times[1]), ratio)


def show(what: str, before: float, after: float, ratio: float) -> None:
    print(f"{what:42} {before * 1e3:9.3f} ms -> {after * 1e3:9.3f} ms  {ratio:5.2f}x")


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
        seconds = statistics.median(timeit.repeat(call, number=10_000, repeat=75, globals=names))
        print(f"NumPy, 1x768, {call:28} {seconds * 100:.2f} us")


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
        ids, what = torch.randint(1000, 2000, shape), f"torch, {shape[0]}x{shape[1]} tokens"
        compare(f"{what}, norms", norms(model, ids), norms(patched, ids), 0.5)
        compare(f"{what}, whole", whole(model, ids), whole(patched, ids), 12)


def time_onnxruntime(library: str) -> None:
    import onnxruntime
    from fusenorm.onnx import rename_norms
    from ort_minilm import fused_minilm, token_feed

    model = fused_minilm()
    before = model.SerializeToString()
    rename_norms(model)
    models = before, model.SerializeToString()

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
        feed, (first, second) = token_feed(shape), map(session, models)
        what = f"ONNX Runtime, {shape[0]}x{shape[1]} tokens"
        old, new = (norm_seconds(each, feed) for each in models)
        show(f"{what}, norms", old, new, old / new)
        compare(f"{what}, whole", lambda: first.run(None, feed), lambda: second.run(None, feed), 8)

    measure((1, 16))
    measure((8, 128))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["numpy"]:
            time_numpy()
        case ["smollm2"]:
            time_torch("HuggingFaceTB/SmolLM2-135M-Instruct", [(1, 1), (1, 128)])
        case ["minilm"]:
            time_torch("sentence-transformers/all-MiniLM-L6-v2", [(1, 16), (8, 128)])
        case ["onnxruntime", path]:
            time_onnxruntime(path)
        case _:
            sys.exit(__doc__)
