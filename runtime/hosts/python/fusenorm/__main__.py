"""python -m fusenorm: generates or embeds text."""

import argparse
import json
import os
import sys
import warnings

from . import __version__, set_num_threads


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _text(text: str) -> str:
    try:
        return text.encode().decode()
    except UnicodeError:
        raise argparse.ArgumentTypeError("it is not valid UTF-8") from None


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", metavar="MODEL", help="a folder, or a Hugging Face name")
    common.add_argument("--threads", type=_count, default=0, help="default: every core")
    parser = argparse.ArgumentParser(prog="python -m fusenorm", description="Runs a model on text.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser(
        "generate", parents=[common], help="stream a decoder's greedy continuation of a prompt"
    )
    generate.add_argument("prompt", metavar="PROMPT", type=_text, help="used as it is")
    generate.add_argument("-n", type=_count, default=128, help="most new tokens (default: 128)")
    embed = commands.add_parser(
        "embed", parents=[common], help="print each text's embedding as a JSON array on one line"
    )
    embed.add_argument("texts", metavar="TEXT", type=_text, nargs="+")
    return parser


def main() -> None:
    args = _parser().parse_args()
    try:
        from .text import TextModel
    except ModuleNotFoundError as error:
        sys.exit(f"fusenorm: {error.name} is missing; install fusenorm with its [text] extra")
    warnings.formatwarning = lambda message, *_, **__: f"fusenorm: {message}\n"
    try:
        set_num_threads(args.threads)
        model = TextModel(args.model)
        if args.command == "generate":
            for piece in model.generate(args.prompt, args.n):
                print(piece, end="", flush=True)
            print(flush=True)
        else:
            for vector in model.embed(args.texts):
                print(json.dumps([float(str(value)) for value in vector]), flush=True)
    except BrokenPipeError:  # The reader has left, as `head` does; so must what is still buffered.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        sys.exit(f"fusenorm: {error}")


if __name__ == "__main__":
    main()
