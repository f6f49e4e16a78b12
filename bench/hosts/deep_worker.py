"""llama-bench's two tests at a depth, from a saved cache: deep_worker.py MODEL CACHE_TYPE STATE

llama-bench would fill its cache anew in each run, which takes stock minutes. This is a Worker: it
answers a count of tokens and of steps with the seconds for each token.
"""

import ctypes
import os
import random
import sys
import time
from typing import Any

from bench.driver.machine import CORES

DEPTH, BATCH = 8192, 512


def main(path: str, cache: str, state: str) -> None:
    ggml = ctypes.CDLL(f"{os.environ['LLAMA_BIN']}/libggml.so")
    ggml.ggml_backend_load_all()
    ggml.ggml_backend_reg_by_name.restype = ctypes.c_void_p
    if bool(ggml.ggml_backend_reg_by_name(b"fusenorm")) != ("GGML_BACKEND_PATH" in os.environ):
        sys.exit("the plug-in is not where it should be")
    import llama_cpp.llama_cpp as api

    silent = api.llama_log_callback(lambda *_: None)
    api.llama_log_set(silent, None)
    api.llama_backend_init()
    model = api.llama_model_load_from_file(path.encode(), api.llama_model_default_params())
    settings = api.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = DEPTH + BATCH, CORES, CORES
    settings.type_k = settings.type_v = getattr(api, f"GGML_TYPE_{cache}")
    context: Any = api.llama_init_from_model(model, settings)
    vocabulary = range(api.llama_vocab_n_tokens(api.llama_model_get_vocab(model)))

    def decode(count: int) -> None:
        ids = (api.llama_token * count)(*random.choices(vocabulary, k=count))
        if api.llama_decode(context, api.llama_batch_get_one(ids, count)):
            sys.exit("llama_decode failed")
        api.llama_synchronize(context)

    if not os.path.exists(state):
        for _ in range(DEPTH // BATCH):
            decode(BATCH)
        api.llama_state_seq_save_file(context, f"{state}.partial".encode(), 0, None, 0)
        os.rename(f"{state}.partial", state)
    decode(1)  # Which also reads the weights in.
    for line in sys.stdin:
        tokens, steps = map(int, line.split())
        # A recurrent layer could not drop the last turn's tokens.
        ids, count = (api.llama_token * 1)(), ctypes.c_size_t()
        if not api.llama_state_seq_load_file(context, state.encode(), 0, ids, 1, count):
            sys.exit(f"{state} does not load")
        start = time.perf_counter()
        for _ in range(steps):
            decode(tokens)
        print((time.perf_counter() - start) / max(tokens * steps, 1), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
