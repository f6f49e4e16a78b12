"""python -m fusenorm exec: becomes another program, with the plug-in."""

import mmap
import os
import re
import shutil
import signal
import struct
import sys
from pathlib import Path
from typing import NoReturn

from .llama import plugin_path


def without_plugin() -> dict[str, str]:
    """This process's environment, less any copy of the plug-in that it names."""
    environment = dict(os.environ)
    name = plugin_path().name
    if environment.get("GGML_BACKEND_PATH", "").endswith(name):
        del environment["GGML_BACKEND_PATH"]
    preloaded = re.findall("[^ :]+", environment.pop("LD_PRELOAD", ""))
    if others := [each for each in preloaded if not each.endswith(name)]:
        environment["LD_PRELOAD"] = ":".join(others)
    return environment


def with_plugin() -> dict[str, str]:
    """Preloading reaches every program. Only some of them read ggml's own variable."""
    environment, path = without_plugin(), plugin_path()

    def append(variable: str, value: object) -> None:
        environment[variable] = ":".join(filter(None, [environment.get(variable), str(value)]))

    if sys.platform != "linux" or re.search("[:;$]", str(path)):  # The loader would misread those.
        environment["GGML_BACKEND_PATH"] = str(path)
    elif " " in str(path):  # It cuts LD_PRELOAD at spaces too, but not its search path.
        append("LD_LIBRARY_PATH", path.parent)
        append("LD_PRELOAD", path.name)
    else:
        append("LD_PRELOAD", path)
    return environment


def _has_loader(elf: mmap.mmap) -> bool:
    """Whether a 64-bit program has a PT_INTERP header."""
    (first,), (size, count) = struct.unpack_from("=Q", elf, 32), struct.unpack_from("=HH", elf, 54)
    return any(struct.unpack_from("=I", elf, first + i * size) == (3,) for i in range(count))


def remark_on(program: str) -> str | None:
    """What the plug-in will have no chance to say, if anything."""
    name = Path(program).name
    try:
        with (
            open(program, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code,
        ):
            if code[:5] == b"\x7fELF\x02":
                if not _has_loader(code):
                    return f"the plug-in stays out: {name} is linked statically"
                if code.find(b"GGML_BACKEND_PATH\0") >= 0:  # Which is in ggml's own code.
                    return f"the plug-in stays out: {name} has ggml linked in, not shared"
                if code.find(b"\0libggml") >= 0 or code.find(b"\0libllama") >= 0:
                    return None
    except (OSError, ValueError, struct.error):
        pass  # Running it will say what is wrong, if anything is.
    return (
        f"{name} has no ggml of its own; the plug-in will say so if it starts in what {name} loads"
    )


def run(command: list[str]) -> NoReturn:
    """The program keeps this process, and so its signals and its exit status."""
    program = shutil.which(command[0])
    if program is None:
        print(f"fusenorm: {command[0]} is not a program on the PATH", file=sys.stderr)
        sys.exit(127)
    if remark := remark_on(program):
        print(f"fusenorm: {remark}", file=sys.stderr, flush=True)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # By Python, which the program would inherit.
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execve(program, command, with_plugin())
    except OSError as error:
        print(f"fusenorm: {command[0]} cannot run: {error.strerror}", file=sys.stderr)
        sys.exit(126)
