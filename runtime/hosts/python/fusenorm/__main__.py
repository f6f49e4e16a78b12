"""python -m fusenorm: runs llama.cpp with the plug-in, or generates or embeds text."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from . import __version__, _exec, set_num_threads
from ._compare import compare
from .llama import plugin_path

if TYPE_CHECKING:
    from .text import TextModel


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _text(text: str) -> str:
    try:
        return text.encode().decode()
    except UnicodeError:
        raise argparse.ArgumentTypeError("it is not valid UTF-8") from None


def _add_plugin_commands(add: Callable[..., argparse.ArgumentParser]) -> None:
    run = add("exec", help="run a program, such as llama-server, with the plug-in for llama.cpp")
    run.add_argument("program", metavar="PROGRAM")
    run.add_argument("arguments", metavar="...", nargs=argparse.REMAINDER, help="its arguments")
    timing = add(
        "compare",
        help="time llama-bench with the plug-in and without",
        epilog="Other options, such as -t 8, go to llama-bench.",
        allow_abbrev=False,
    )
    timing.add_argument("-m", "--model", required=True, help="a GGUF file")
    timing.add_argument(
        "--llama-bench", default="llama-bench", metavar="PROGRAM", help="default: that on the PATH"
    )
    timing.add_argument("--rounds", type=_count, default=3, help="default: 3")
    add("plugin-path", help="print where the plug-in is")


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", metavar="MODEL", help="a folder, or a Hugging Face name")
    common.add_argument("--revision", help="a branch, tag or commit of a Hugging Face name")
    common.add_argument(
        "--weights", choices=["q8_0"], help="quantize while loading: faster, and less accurate"
    )
    common.add_argument("--threads", type=_count, default=0, help="default: every core")
    parser = argparse.ArgumentParser(
        prog="python -m fusenorm", description="Speeds up llama.cpp, or runs a model on text."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    _add_plugin_commands(commands.add_parser)
    generate = commands.add_parser(
        "generate", parents=[common], help="stream a decoder's greedy continuation of a prompt"
    )
    generate.add_argument("prompt", metavar="PROMPT", type=_text, help="the text to continue")
    generate.add_argument(
        "--chat", action="store_true", help="send PROMPT as a user's message, in the chat template"
    )
    generate.add_argument("-n", type=_count, default=128, help="most new tokens (default: 128)")
    embed = commands.add_parser(
        "embed", parents=[common], help="print each text's embedding as a JSON array on one line"
    )
    # With nargs="*", argparse would take no texts after an option.
    embed.add_argument(
        "texts", metavar="TEXT", type=_text, nargs="+", help="default: the lines of standard input"
    ).required = False
    embed.add_argument("-i", "--input", metavar="FILE", help="read one text a line, in UTF-8")
    return parser


def _texts(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[str]:
    if args.texts and args.input is not None:
        parser.error("give TEXT or --input, not both")
    if args.texts and args.texts != ["-"]:
        return list(args.texts)
    if not args.texts and args.input is None and os.isatty(0):
        parser.error("give TEXT or --input, or pipe in one text a line")
    piped = args.input in (None, "-")
    data = sys.stdin.buffer.read() if piped else Path(args.input).read_bytes()
    texts = []
    for number, line in enumerate(data.splitlines(), 1):  # str's would split at U+2028 and more.
        try:
            texts.append(line.decode("utf-8-sig"))
        except UnicodeError:
            source = "standard input" if piped else args.input
            raise ValueError(f"line {number} of {source} is not valid UTF-8") from None
    return texts


def _generate(model: "TextModel", args: argparse.Namespace) -> None:
    with warnings.catch_warnings(record=True) as notes:  # They follow the text's last line.
        for piece in model.generate(args.prompt, args.n, chat=args.chat):
            print(piece, end="", flush=True)
    print(flush=True)
    for note in notes:
        print(f"fusenorm: {note.message}", file=sys.stderr)


def _embed(model: "TextModel", texts: list[str]) -> None:
    from tqdm import tqdm

    warnings.showwarning = lambda message, *_, **__: tqdm.write(f"fusenorm: {message}", sys.stderr)
    write = tqdm.write if sys.stdout.isatty() else print
    with tqdm(model.embed_each(texts), total=len(texts), unit="text", disable=None) as vectors:
        for vector in vectors:
            write(json.dumps([float(str(value)) for value in vector]))
    sys.stdout.flush()


def _run_model(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    # transformers spends seconds importing torch if it can, and remarks on it if it cannot.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    texts = _texts(parser, args) if args.command == "embed" else []
    from .text import TextModel

    set_num_threads(args.threads)
    model = TextModel(args.model, revision=args.revision, weights=args.weights)
    if args.command == "generate":
        _generate(model, args)
    else:
        _embed(model, texts)


def main() -> None:
    parser = _parser()
    args, others = parser.parse_known_args()
    if others and args.command != "compare":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        if args.command == "exec":  # argparse would drop a "--" among the program's arguments.
            _exec.run(sys.argv[sys.argv.index(args.program, 2) :])
        elif args.command == "compare":
            if args.rounds == 0:
                parser.error("--rounds must be at least 1")
            print(compare(args.llama_bench, ["-m", args.model, *others], args.rounds))
        elif args.command == "plugin-path":
            print(plugin_path())
        else:
            _run_model(parser, args)
    except ModuleNotFoundError as error:
        sys.exit(f"fusenorm: {error.name} is missing; install fusenorm with its [text] extra")
    except BrokenPipeError:  # The reader has left, as `head` does; so must what is still buffered.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        sys.exit(f"fusenorm: {error}")


if __name__ == "__main__":
    main()
