"""Writes tests/fixtures: tiny random checkpoints, with what transformers computes in float64.

The cases are in fixture_cases.py. Run it in an environment with torch and transformers, at the
versions in constraints.txt.
"""

import copy
import json
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from fixture_cases import ABSENT, BASES, VARIANTS, Variant
from numpy.typing import NDArray

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"
TOKENS = 19
GREEDY_TOKENS = 12
# The tests allow 1e-4, so a setting that moves the output by less than this could go unnoticed.
LEAST_EFFECT = 5e-4


def auto_class(config: Any) -> Any:
    classes = {"bert": "AutoModel", "gemma3": "AutoModelForImageTextToText"}
    return getattr(transformers, classes.get(config.model_type, "AutoModelForCausalLM"))


def save_random_model(folder: Path, settings: dict[str, Any], **saving: Any) -> None:
    """Unlike transformers' own initialization, gives every weight and bias a visible effect."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))  # It edits nested dicts.
    model = auto_class(config).from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim == 1:
            parameter.add_(0.3 * noise)
        else:
            parameter.copy_(1.3 * noise / parameter.shape[-1] ** 0.5)
    model.to(getattr(torch, settings.get("dtype", "float32"))).save_pretrained(folder, **saving)
    (folder / "generation_config.json").unlink(missing_ok=True)


def load(folder: Path) -> Any:
    # Only eager attention applies the soft cap.
    return auto_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float64, attn_implementation="eager"
    )


def forward(folder: Path) -> NDArray[np.float64]:
    inputs = {
        name: torch.from_numpy(np.load(path))[None]
        for name in ("input_ids", "token_type_ids")
        if (path := folder / f"{name}.npy").exists()
    }
    return np.asarray(load(folder)(**inputs)[0][0], dtype=np.float64)


def make_base(name: str) -> None:
    folder = FIXTURES / name
    save_random_model(folder, BASES[name])
    ids = np.random.default_rng(1).integers(0, BASES[name]["vocab_size"], TOKENS)
    np.save(folder / "input_ids.npy", ids)
    np.save(folder / "expected.npy", forward(folder))
    if name != "bert":
        tokens = load(folder).generate(
            torch.from_numpy(ids)[None],
            attention_mask=torch.ones(1, TOKENS),
            max_new_tokens=GREEDY_TOKENS,
            do_sample=False,
        )
        np.save(folder / "greedy.npy", tokens[0, TOKENS:].numpy())


def edited(config: dict[str, Any], edits: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in (config | edits).items() if value is not ABSENT}


def make_variant(variant: Variant) -> None:
    base = FIXTURES / variant.name.split(".")[0]
    folder = FIXTURES / "variants" / variant.name
    folder.mkdir(parents=True)
    if variant.weights:
        saving = {"max_shard_size": variant.shard_size} if variant.shard_size else {}
        save_random_model(folder, edited(BASES[base.name], variant.weights), **saving)
    config = json.loads(((folder if variant.weights else base) / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(edited(config, variant.edits)) + "\n")
    if variant.token_types:
        np.save(folder / "token_type_ids.npy", np.arange(TOKENS) * 3 // TOKENS)

    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(base / "input_ids.npy", scratch)
        if not variant.weights:
            shutil.copy(base / "model.safetensors", scratch)
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        output = forward(Path(scratch))
    effect = np.abs(output - np.load(base / "expected.npy")).max()
    if effect > 1e-6 if variant.same else effect < LEAST_EFFECT:
        raise SystemExit(f"{variant.name} moves the output by {effect:.1e}")
    if not variant.same:
        np.save(folder / "expected.npy", output)


def main() -> None:
    torch.set_grad_enabled(False)
    for name in (*BASES, "variants"):
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
    for name in BASES:
        make_base(name)
    for variant in VARIANTS:
        make_variant(variant)


if __name__ == "__main__":
    main()
