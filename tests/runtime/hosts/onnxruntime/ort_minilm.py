"""MiniLM as ONNX, its norms fused by ONNX Runtime's optimizer, for the test and benchmark."""

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model


def published_minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def fused_minilm():
    options = FusionOptions("bert")
    options.enable_embed_layer_norm = False  # It would hide the first norm in another operator.
    return optimize_model(published_minilm(), opt_level=0, optimization_options=options).model


def token_feed(shape):
    ids = np.random.default_rng(0).integers(1000, 20_000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
