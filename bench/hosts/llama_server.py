"""llama-server on this machine, with several clients at once."""

import json
import os
import random
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bench.driver.machine import CORES

CLIENTS, PROMPT, ANSWER = 4, 64, 128
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, path: Path, plugin: str | None) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        options = {"-m": path, "-t": CORES, "-np": CLIENTS, "-c": 4096, "--port": self.port}
        command = [
            f"{os.environ['LLAMA_BIN']}/llama-server",
            *(str(w) for o in options.items() for w in o),
        ]
        environment = os.environ | ({"LD_PRELOAD": plugin} if plugin else {})
        self.process = subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            with suppress(OSError):
                self._complete(1)
                return
            time.sleep(0.1)
        raise RuntimeError(f"llama-server ended with status {self.process.returncode}")

    def _complete(self, count: int) -> int:
        body = {
            "prompt": random.choices(range(100, 9000), k=PROMPT),
            "n_predict": count,
            "ignore_eos": True,
        }
        with _DIRECT.open(
            f"http://127.0.0.1:{self.port}/completion", json.dumps(body).encode()
        ) as answer:
            return int(json.load(answer)["tokens_predicted"])

    def seconds_a_token(self) -> float:
        """Of those generated, with the prompts' time in it."""
        start = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as clients:
            tokens = sum(clients.map(self._complete, [ANSWER] * CLIENTS))
        return (time.perf_counter() - start) / tokens

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
