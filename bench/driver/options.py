"""The command line of every suite, and what must be installed and built for it."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import BUILD
from .machine import CORES

PEERS = ("onednn", "aten", "onnxruntime", "ggml")
ENGINES = ("fusenorm", "transformers", "llama.cpp", "onnxruntime")
HOSTS = (
    "numpy",
    "smollm2",
    "minilm",
    "accelerate",
    "backward",
    "onnxruntime",
    "ggml",
    "llama",
    "product",
    "attention",
    "mpi",
    "estimates",
)
_SUITES = {
    "norms": "Times the norms beside memcpy, plain loops and other libraries. "
    "--models and --hosts choose the other suites, each with its own --help.",
    "models": "Times whole models on fusenorm, transformers, llama.cpp and ONNX Runtime.",
    "hosts": "Times each host's norms, and its whole model, before and after fusenorm.",
}


def _names(known: Sequence[str] = ()) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if known and not set(names) <= set(known):
            raise ArgumentTypeError(f"takes names from {','.join(known)}, not '{text}'")
        return names

    return parse


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"takes a count of at least 1, not '{text}'")
    return int(text)


def _threads(text: str) -> int:
    if _count(text) > CORES:
        raise ArgumentTypeError(f"takes counts from 1 to {CORES}, not '{text}'")
    return int(text)


def _thread_list(text: str) -> list[int]:
    if text == "all":
        return sorted({CORES, *(1 << power for power in range(CORES.bit_length()))})
    return sorted(set(map(_threads, text.split(","))))


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ArgumentTypeError(f"is not a regular expression: {error}") from error


def parse_options(arguments: Sequence[str]) -> Namespace:
    suite = next((name for name in ("models", "hosts") if f"--{name}" in arguments), "norms")
    command = "./dev bench" if suite == "norms" else f"./dev bench --{suite}"
    parser = ArgumentParser(command, description=_SUITES[suite], allow_abbrev=False)
    parser.set_defaults(suite=suite, no_build=False, docs=False)
    add = parser.add_argument
    add("--print-needs", action="store_true", help=SUPPRESS)
    out = BUILD / ("results" if suite == "norms" else suite)
    add("--out", type=Path, default=out, metavar="DIR", help="for the report; default: %(default)s")
    add("--build-only", action="store_true", help="install and build, and time nothing")
    if suite == "hosts":
        add("hosts", nargs="*", type=_names(HOSTS), help=f"default: {' '.join(HOSTS)}")
        cases = "only matching cases of llama, accelerate, product, attention and estimates"
        add("--filter", type=_pattern, default="", metavar="REGEX", help=cases)
    else:
        add("--no-build", action="store_true", help="time the programs as they were last built")
        add("--filter", type=_pattern, default="", metavar="REGEX", help="only matching cases")
        add("--list", action="store_true", help="print the cases' names and stop")
        add("--rounds", type=_count, default=7, metavar="N", help="turns at a case; default: 7")
    if suite != "norms":
        add("--docs", action="store_true", help="record the samples in bench/results/ and the docs")
    if suite == "models":
        add("--engines", type=_names(ENGINES), default=ENGINES, help=f"from {','.join(ENGINES)}")
        add("--threads", type=_threads, default=CORES, metavar="N", help="default: all cores")
    if suite == "norms":
        peers = f"install and add other libraries: {','.join(PEERS)}, or those listed"
        add("--peers", nargs="?", type=_names(PEERS), const=PEERS, default=(), help=peers)
        threads = "a list, or 'all' for the powers of two; default: 1 and all cores"
        add("--threads", type=_thread_list, default=f"1,{CORES}", help=threads)
        add("--targets", type=_names(), default=(), help="also these SIMD targets, or 'all'")
        add("--report", type=Path, metavar="FILE", help="report on a results.json or a data file")
        docs = "with the peers, and record the run in bench/results/ and docs/benchmarks.md"
        add("--docs", action="store_true", help=docs)

    options = parser.parse_args([word for word in arguments if word != f"--{suite}"])
    if suite == "hosts":
        options.hosts = [host for listed in options.hosts for host in listed] or HOSTS
    if options.docs and suite == "norms":
        if options.filter:
            parser.error("--docs needs a whole run, without --filter")
        options.peers = options.peers or PEERS
    return options


def chosen_cases(names: Iterable[str], options: Namespace) -> list[str]:
    """Those that --filter matches. With --list, prints them and exits."""
    if not (chosen := [name for name in names if re.search(options.filter, name)]):
        raise ValueError(f"no case matches '{options.filter}'; --list names them")
    if options.list:
        print(*chosen, sep="\n")
        raise SystemExit
    return chosen


def needs(options: Namespace) -> list[str]:
    """Words for `prepare` in bench/run."""
    if options.no_build:
        return []
    if options.suite == "hosts":
        return [f"host:{host}" for host in options.hosts]
    if options.suite == "models":
        return ["models", *sorted({"llama.cpp", "onnxruntime"} & set(options.engines))]
    return (
        ["chart"] if options.report else ["chart", "norms", *(f"peer:{p}" for p in options.peers)]
    )
