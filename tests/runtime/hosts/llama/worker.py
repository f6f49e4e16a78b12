"""Does what a server does, through llama.cpp's C API: worker.py JOBS.json OUT.npz

It loads ggml as ctypes does, with RTLD_LOCAL. Each job is a task below, with its
arguments, and gives named rows of logits or embeddings.
"""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

GGML = ctypes.CDLL(f"{os.environ['LLAMA_BIN']}/libggml.so")
os.environ["LLAMA_CPP_LIB_PATH"] = os.environ["LLAMA_BIN"]
sys.path.insert(0, os.environ["LLAMA_PACKAGE"])

import llama_cpp.llama_cpp as api  # noqa: E402

IDS = np.random.default_rng(0).integers(1000, 9000, 1000).tolist()


def load(path, servers=(), **settings):
    for endpoint in servers:
        rpc = ctypes.CDLL(f"{os.environ['LLAMA_LOADED_BIN']}/libggml-rpc.so")
        rpc.ggml_backend_rpc_add_server.restype = ctypes.c_void_p
        GGML.ggml_backend_register(
            ctypes.c_void_p(rpc.ggml_backend_rpc_add_server(endpoint.encode()))
        )
    params = api.llama_model_default_params()
    for name, value in settings.items():
        assert hasattr(params, name), name
        setattr(params, name, value)
    model = api.llama_model_load_from_file(path.encode(), params)
    assert model, path
    return model


class Context:
    def __init__(self, model, cols=512, **settings):
        params = api.llama_context_default_params()
        defaults = {"n_ctx": 1536, "n_seq_max": 3, "n_threads": 2, "n_threads_batch": 2}
        for name, value in (defaults | settings).items():
            assert hasattr(params, name), name
            setattr(params, name, value)
        self.ctx = api.llama_init_from_model(model, params)
        assert self.ctx
        self.memory = api.llama_get_memory(self.ctx)
        self.embeds = params.embeddings
        self.cols = api.llama_model_n_embd(model) if self.embeds else cols

    def status_of(self, runs, last_only=False):
        """Each run is (sequence, its first position, ids)."""
        tokens = [
            (seq, first + i, token) for seq, first, ids in runs for i, token in enumerate(ids)
        ]
        batch = api.llama_batch_init(len(tokens), 0, 1)
        batch.n_tokens = len(tokens)
        for i, (seq, position, token) in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.seq_id[i][0] = (
                token,
                position,
                1,
                seq,
            )
            batch.logits[i] = not last_only or i == len(tokens) - 1
        status = api.llama_decode(self.ctx, batch)
        api.llama_batch_free(batch)
        return status

    def run(self, *runs, last_only=False):
        assert self.status_of(runs, last_only) == 0
        get = api.llama_get_embeddings_ith if self.embeds else api.llama_get_logits_ith
        rows = [-1] if last_only else range(sum(len(ids) for *_, ids in runs))
        return np.array([np.ctypeslib.as_array(get(self.ctx, i), (self.cols,)) for i in rows])


def serve(model, **settings):
    c = Context(model, **settings)
    yield "prompts", c.run((0, 0, IDS[:300]), (1, 0, IDS[300:330]))
    for step in range(3):
        yield f"step {step}", c.run((0, 300 + step, [IDS[step]]), (1, 30 + step, [IDS[step + 5]]))
    assert api.llama_memory_seq_rm(c.memory, 0, 296, -1)
    yield "removed", c.run((0, 296, IDS[400:403]))
    api.llama_memory_seq_cp(c.memory, 1, 2, -1, -1)
    yield "copied", c.run((2, 33, IDS[410:414]), (1, 33, IDS[420:422]))
    size = api.llama_state_seq_get_size(c.ctx, 0)
    state = (ctypes.c_uint8 * size)()
    assert api.llama_state_seq_get_data(c.ctx, state, size, 0) == size
    yield "alone", c.run((0, 299, [IDS[430]]))
    assert api.llama_memory_seq_rm(c.memory, 0, -1, -1)
    assert api.llama_state_seq_set_data(c.ctx, state, size, 0) == size
    yield "restored", c.run((0, 299, [IDS[430]]))
    if api.llama_memory_can_shift(c.memory):
        assert api.llama_memory_seq_rm(c.memory, 0, 20, 120)
        api.llama_memory_seq_add(c.memory, 0, 120, -1, -100)
        yield "shifted", c.run((0, 200, IDS[440:445]))
    api.llama_memory_clear(c.memory, False)
    yield "last only", c.run((1, 0, IDS[500:700]), last_only=True)
    api.llama_free(c.ctx)


def recur(model, **settings):
    """Sequences join, leave and fork, so that a recurrent cache moves their states about."""
    c = Context(model, **settings)
    ends = [0, 0, 0]

    def step(count, *sequences):
        runs = [(s, ends[s], IDS[ends[s] + 100 * s :][:count]) for s in sequences]
        for s in sequences:
            ends[s] += count
        return c.run(*runs)

    yield "prompt", step(70, 0)
    yield "prompts", step(9, 0, 1, 2)
    for i, sequences in enumerate([(0, 2), (1,), (2, 1, 0), (2, 0), (0, 1, 2)]):
        yield f"step {i}", step(1, *sequences)
    assert api.llama_memory_seq_rm(c.memory, 1, -1, -1)
    api.llama_memory_seq_cp(c.memory, 2, 1, -1, -1)
    ends[1] = ends[2]
    yield "forked", step(2, 1, 2)
    if settings.get("n_rs_seq"):
        yield "draft", step(4, 0)
        ends[0] -= 2
        assert api.llama_memory_seq_rm(c.memory, 0, ends[0], -1)
        yield "rolled back", step(2, 0)
    size = api.llama_state_seq_get_size(c.ctx, 0)
    state = (ctypes.c_uint8 * size)()
    assert api.llama_state_seq_get_data(c.ctx, state, size, 0) == size
    yield "alone", step(1, 0)
    assert api.llama_memory_seq_rm(c.memory, 0, -1, -1)
    assert api.llama_state_seq_set_data(c.ctx, state, size, 0) == size
    ends[0] -= 1
    yield "restored", step(1, 0)
    api.llama_free(c.ctx)


def embed(model):
    c = Context(model, embeddings=True, pooling_type=api.LLAMA_POOLING_TYPE_NONE, kv_unified=True)
    yield "embeddings", c.run((0, 0, IDS[:150]), (1, 0, IDS[150:160]), (2, 0, IDS[160:300]))


def adapt(model, adapter):
    c = Context(model)
    yield "before", c.run((0, 0, IDS[:40]))
    adapters = (api.llama_adapter_lora_p_ctypes * 1)(
        api.llama_adapter_lora_init(model, adapter.encode())
    )
    assert api.llama_set_adapters_lora(c.ctx, adapters, 1, (ctypes.c_float * 1)(1)) == 0
    yield "adapted", c.run((1, 0, IDS[:40]))


def abort(model):
    """At the start of the model's first graph, and then in the middle of one."""
    c = Context(model)
    for allowed in (0, 10):
        calls = []
        callback = api.ggml_abort_callback(lambda _, c=calls, a=allowed: c.append(0) or len(c) > a)
        api.llama_set_abort_callback(c.ctx, callback, None)
        assert (c.status_of([(0, 0, IDS[:40])]), len(calls)) == (2, allowed + 1)
    api.llama_set_abort_callback(c.ctx, api.ggml_abort_callback(), None)
    yield "after", c.run((0, 0, IDS[:40]))


def share(model):
    """Contexts on several threads race to be the model's first."""
    contexts = [Context(model, n_threads=1, n_threads_batch=1) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        yield "shared", np.concatenate(list(pool.map(lambda c: c.run((0, 0, IDS[:20])), contexts)))


def save(model, path):
    yield "step", Context(model).run((0, 0, IDS[:1]))
    api.llama_model_save_to_file(model, path.encode())


def text(model, ids):
    cols = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
    c = Context(model, cols, n_seq_max=1)
    yield "prompt", c.run((0, 0, ids[:-32]))
    yield "steps", np.concatenate([c.run((0, i, [ids[i]])) for i in range(len(ids) - 32, len(ids))])


def long_text(model, ids, **settings):
    """Every eighth row of the prompt, and the steps after it."""
    cols = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
    c = Context(model, cols, n_seq_max=1, n_ctx=len(ids), **settings)
    for i in range(0, len(ids) - 32, 496):
        yield f"prompt {i}", c.run((0, i, ids[i : i + 496]))[::8]
    yield "steps", np.concatenate([c.run((0, i, [ids[i]])) for i in range(len(ids) - 32, len(ids))])


def main():
    GGML.ggml_backend_load_all()
    api.llama_log_set(api.llama_log_callback(), None)
    api.llama_backend_init()
    results = {}
    for name, job in json.loads(Path(sys.argv[1]).read_text()).items():
        print(f"\njob: {name}", file=sys.stderr, flush=True)
        model = load(job.pop("model"), **job.pop("loading", {}))
        for part, rows in globals()[job.pop("task")](model, **job):
            results[f"{name}/{part}"] = rows
    np.savez(sys.argv[2], **results)


if __name__ == "__main__":
    main()
