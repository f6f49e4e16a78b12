"""Whole jobs in PyTorch, with accelerate and with what people would use instead: [REGEX]"""

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import published
import torch
from fusenorm.torch import accelerate

from .time_python import in_turns, show
from .torch_peers import PEERS

Load = Callable[[], tuple[Any, Callable[[], Any]]]
TITLES = {
    "minilm": "all-MiniLM-L6-v2: encode 64 sentences",
    "ms_marco": "ms-marco-MiniLM-L6-v2: predict 32 pairs",
    "ner": "bert-base-NER: 4 sentences one by one",
    "sst2": "DistilBERT SST-2: 16 sentences in eights",
    "roberta": "roberta-base: fill 3 masks one by one",
    "vit": "vit-base: 2 photographs",
    "whisper": "whisper-tiny: transcribe a sentence",
    "mpnet": "all-mpnet-base-v2: encode 16 passages",
    "modernbert": "ModernBERT-base's shape: encode 16 passages",
    "qwen3": "Qwen3-Embedding-0.6B's shape: encode 16 passages",
    "flan_t5": "flan-t5-small: 24 tokens for 4 passages",
}
JOBS: dict[str, Load] = {title: getattr(published, name) for name, title in TITLES.items()}
JOBS |= {
    "SmolLM2-135M in float32": published.smollm2,
    "SmolLM2-135M in bf16": functools.partial(published.smollm2, torch.bfloat16),
}
OURS: dict[str, Callable[[Any], object]] = {
    "accelerate": accelerate,
    "accelerate with Q8_0": functools.partial(accelerate, weights="q8_0"),
}


def compare(
    load: Load, variants: dict[str, Callable[[Any], object]]
) -> dict[str, dict[str, list[float]]]:
    """For each variant, PyTorch's samples and its own, and the largest error of any scores."""
    runs = {"PyTorch": load()[1]}
    expected, errors = runs["PyTorch"](), {}
    for name, change in variants.items():
        model, runs[name] = load()
        with contextlib.redirect_stdout(sys.stderr):  # Some of them show their progress there.
            change(model)
        if isinstance(found := runs[name](), np.ndarray):
            errors[name] = {"error": [float(abs(found - expected).max())]}
    seconds = in_turns(0, **runs)
    return {
        name: {"PyTorch": seconds["PyTorch"], name: seconds[name]} | errors.get(name, {})
        for name in variants
    }


if __name__ == "__main__":
    wanted = re.compile("".join(sys.argv[1:])).search
    for title, load in JOBS.items():
        for name, samples in compare(load, OURS).items() if wanted(title) else ():
            samples.pop("error", None)
            show(f"{title}, {name}", **samples)
    for job in ("ms_marco", "mpnet") if wanted("with peers") else ():
        for name, samples in compare(JOBS[TITLES[job]], OURS | PEERS).items():
            show(f"{name}, {TITLES[job].partition(':')[0]}", **samples)
