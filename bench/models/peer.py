"""A worker for another engine. Usage: peer.py ENGINE VARIANT MODEL THREADS IDS OUT"""

import json
import sys
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]  # [sequences, tokens]
Output = NDArray[np.float32]  # A decoder's last logits, or an encoder's hidden states.


class Transformers:
    """The variant is the type of the weights and the activations."""

    def __init__(self, variant: str, folder: str, threads: int) -> None:
        import torch
        import transformers

        torch.set_num_threads(threads)
        self.torch = torch
        self.causal = transformers.AutoConfig.from_pretrained(folder).model_type != "bert"
        auto: Any = transformers.AutoModelForCausalLM if self.causal else transformers.AutoModel
        options = {} if self.causal else {"add_pooling_layer": False}
        self.model = auto.from_pretrained(folder, dtype=getattr(torch, variant), **options)
        # Weights that stay mapped from the file may be unaligned, which slows every product.
        for parameter in self.model.parameters():
            parameter.data = parameter.data.clone()
        self.version = f"{transformers.__version__}, torch {torch.__version__}"
        self.cache = None

    def reset(self) -> None:
        self.cache = None

    def feed(self, ids: Ids) -> Output:
        options = {"cache": self.cache, "logits_to_keep": 1} if self.causal else {}
        with self.torch.inference_mode():
            result = self.model(self.torch.from_numpy(ids), **options)
        self.cache = result.cache if self.causal else None
        return np.asarray(result[0].float())


class LlamaCpp:
    """Through its C API. The variant says whether flash attention is on."""

    def __init__(self, variant: str, path: str, threads: int) -> None:
        import llama_cpp

        self.api: Any = llama_cpp
        self.llama = llama_cpp.Llama(
            path,
            n_ctx=1024 if "gpt2" in path else 2048,  # All that GPT-2 has learned.
            n_batch=2048,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=variant == "flash",
            verbose=False,
        )
        system = self.api.llama_print_system_info().decode()
        features = [item.split()[-3] for item in system.split("|") if item.endswith("= 1 ")]
        self.version = f"from llama-cpp-python {llama_cpp.__version__}, with {' '.join(features)}"

    def reset(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.llama.ctx), False)

    def feed(self, ids: Ids) -> Output:
        tokens = np.ctypeslib.as_ctypes(ids[0].astype(np.int32))
        if self.api.llama_decode(self.llama.ctx, self.api.llama_batch_get_one(tokens, ids.size)):
            raise RuntimeError("llama_decode failed")
        logits = self.api.llama_get_logits_ith(self.llama.ctx, -1)
        return np.ctypeslib.as_array(logits, (self.llama.n_vocab(),))


class OnnxRuntime:
    """An encoder, with every optimization. The variant is in the file."""

    def __init__(self, _: str, path: str, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Its threads spin within a run as usual, but not on into another engine's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(path, options)
        self.version = onnxruntime.__version__

    def reset(self) -> None:
        """It keeps nothing."""

    def feed(self, ids: Ids) -> Output:
        ones = np.ones_like(ids)
        inputs = {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}
        return np.asarray(self.session.run(None, inputs)[0])


def main() -> None:
    name, variant, model, threads, ids_path, output_path = sys.argv[1:]
    kinds: Any = {"transformers": Transformers, "llama.cpp": LlamaCpp, "onnxruntime": OnnxRuntime}
    engine = kinds[name](variant, model, int(threads))
    ids = np.load(ids_path)
    for line in sys.stdin:
        sequences, prompt, steps, _ = map(int, line.split())
        engine.reset()
        start = time.perf_counter()
        output = engine.feed(ids[: sequences * prompt].reshape(sequences, prompt))
        if steps:
            start = time.perf_counter()
        for position in range(prompt, prompt + steps):
            output = engine.feed(ids[None, position : position + 1])
        seconds = time.perf_counter() - start
        np.save(output_path, output.ravel())
        print(json.dumps({"seconds": seconds, "version": engine.version}), flush=True)


if __name__ == "__main__":
    main()
