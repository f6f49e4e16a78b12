"""The README's picture of the gains by model, from the data files."""

import json
import re
from pathlib import Path

from bench.driver.markdown import ratio

from .record import gain

# For each host: a title, the models, and a colour for each column of its cases.
BARS = {
    "llama": (
        "llama.cpp with the plug-in",
        r"(Qwen|gpt-oss|8B (Q4_K_M|IQ4_XS|BF16)|smollm2 Q8_0).*",
        {"prompt": "#0072b2", "decoding": "#56b4e9"},
    ),
    "accelerate": (
        "PyTorch with accelerate",
        r"(all-M|ms-marco|bert|vit|whisper|ModernBERT).*:.*|SmolLM2.*",
        {"accelerate": "#d55e00", "accelerate with Q8_0": "#e69f00"},
    ),
}


def gains(path: Path, models: str) -> tuple[str, dict[str, dict[str, float]]]:
    """The machine, and the gains by model and column."""
    run = json.loads(path.read_text())
    found: dict[str, dict[str, float]] = {}
    for case, samples in run["cases"].items():
        model, column = case.split(", ", 1)
        if re.fullmatch(models, model):
            theirs, ours, *_ = samples.values()
            found.setdefault(model.split(":")[0], {})[column] = gain(theirs, ours)
    return run["machine"], found


def draw(root: Path) -> None:
    from matplotlib.figure import Figure  # Only here, since the other hosts do not install it.

    files = [(host, path) for host in BARS for path in sorted(root.glob(f"bench/results/{host}/*"))]
    figure = Figure(figsize=(5.6 * len(files), 3.8), layout="constrained")
    for axes, (host, path) in zip(figure.subplots(1, len(files)), files, strict=True):
        title, models, colours = BARS[host]
        machine, found = gains(path, models)
        for index, (column, colour) in enumerate(colours.items()):
            bars = {row: each[column] for row, each in enumerate(found.values()) if column in each}
            places = [row + 0.42 * index - 0.21 for row in bars]
            drawn = axes.barh(places, list(bars.values()), 0.4, color=colour, label=column)
            axes.bar_label(drawn, list(map(ratio, bars.values())), padding=2, fontsize="x-small")
        axes.set_yticks(range(len(found)), found, fontsize="small")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.set_xmargin(0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(title)
        axes.set_xlabel(f"Speed over stock, on {machine}", fontsize="x-small")
        axes.legend(fontsize="small", frameon=False, loc="upper right")
    figure.savefig(root / "docs/gains.png", dpi=110)
