"""llama-bench with the plug-in and without, in turns. bench/run has built both."""

import json
import os
import subprocess
from collections.abc import Iterator
from statistics import median

from bench.driver.machine import CORES
from bench.driver.turns import rotation
from bench.models.cases import FOLDER, MODELS
from bench.models.workers import gguf_of

ROUNDS = 3
FILES = (("smollm2", "Q8_0"), ("smollm2", "Q4_0"), ("wide", "Q8_0"), ("wide", "Q4_K_M"))
# llama-bench's prompt, steps and depth.
WORKS = {"prefill 512": (512, 0, 0), "decode": (0, 64, 0), "decode at 2,048": (0, 32, 2048)}
STOCK_ON, STOCK_OFF, PLUGGED = "stock, -fa on", "stock, -fa off", "plug-in"


def seconds_a_token(path: str, work: tuple[int, int, int], variant: str) -> float:
    """The median of three repetitions."""
    options = {"-m": path, "-t": CORES, "-r": 3, "-o": "json"}
    options |= dict(zip(("-p", "-n", "-d"), work, strict=True))
    options["-fa"] = {STOCK_ON: "on", STOCK_OFF: "off", PLUGGED: "auto"}[variant]
    command = [
        f"{os.environ['LLAMA_BIN']}/llama-bench",
        *(str(w) for o in options.items() for w in o),
    ]
    plugin = (
        {"GGML_BACKEND_PATH": os.environ["FUSENORM_LLAMA_PLUGIN"]} if variant == PLUGGED else {}
    )
    done = subprocess.run(command, env=os.environ | plugin, capture_output=True, check=True)
    (result,) = json.loads(done.stdout)
    if ("fusenorm" in result["backends"]) != (variant == PLUGGED):
        raise RuntimeError(f"{variant} ran on {result['backends']}: {done.stderr.decode()}")
    return 1 / float(median(result["samples_ts"]))


def cases() -> Iterator[tuple[str, dict[str, list[float]]]]:
    """Stock counts at its better setting."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, kind in FILES:
        path = str(gguf_of(next(model for model in MODELS if model.name == name), kind))
        for title, work in WORKS.items():
            seconds: dict[str, list[float]] = {STOCK_ON: [], PLUGGED: [], STOCK_OFF: []}
            for _, variant in rotation(list(seconds), range(ROUNDS)):
                seconds[variant].append(seconds_a_token(path, work, variant))
            better = min((STOCK_ON, STOCK_OFF), key=lambda variant: median(seconds[variant]))
            yield f"{name} {kind}, {title}", {each: seconds[each] for each in (better, PLUGGED)}


if __name__ == "__main__":
    for case, samples in cases():
        print(json.dumps({"case": case, "seconds": samples}), flush=True)
