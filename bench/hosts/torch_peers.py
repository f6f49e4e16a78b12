"""What people use in place of accelerate.

Each takes over the transformer within a sentence-transformers model, so that tokenizing and pooling
cost every variant the same.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from typing import Any

import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from published import SENTENCES
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput

from bench.driver.machine import CORES

os.environ["CI"] = "true"  # Under which OpenVINO and NNCF send no telemetry.
FOLDER = tempfile.TemporaryDirectory()
Feed = dict[str, Any]


def _calibration(model: Any) -> list[Feed]:
    """Of other text than the jobs have."""
    tokenizer, texts = model.tokenizer, SENTENCES[-32:]
    return [
        dict(tokenizer(texts[i : i + 2], padding=True, return_tensors="pt"))
        for i in range(0, 32, 2)
    ]


def _exported(model: Any) -> str:
    inner, feed = model[0].auto_model, _calibration(model)[0]
    path = f"{FOLDER.name}/{type(inner).__name__}.onnx"
    if not os.path.exists(path):
        axes = {name: {0: "batch", 1: "tokens"} for name in feed}
        torch.onnx.export(
            inner, (), path, kwargs=feed, dynamic_shapes=axes, external_data=False, verbose=False
        )
    return path


def _replace(model: Any, run: Callable[[Feed], Any]) -> None:
    inner, names = model[0].auto_model, list(_calibration(model)[0])

    @functools.wraps(inner.forward)
    def forward(**inputs: Any) -> Any:
        y: Any = torch.from_numpy(run({name: inputs[name].numpy() for name in names})[0])
        return BaseModelOutput(y) if y.dim() == 3 else SequenceClassifierOutput(logits=y)

    inner.forward = forward


def onnx_runtime(model: Any, int8: bool) -> None:
    path = _exported(model)
    if int8:
        import onnx

        graph = onnx.load(path)
        del graph.graph.value_info[
            :
        ]  # The quantizer infers shapes anew, and objects to the exporter's.
        quantize_dynamic(
            graph,
            path := f"{path}.int8",
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.add_session_config_entry("session.force_spinning_stop", "1")
    _replace(model, functools.partial(onnxruntime.InferenceSession(path, options).run, None))


def open_vino(model: Any, int8: bool) -> None:
    import nncf
    import openvino

    graph = openvino.Core().read_model(_exported(model))
    if int8:
        feeds = [
            {name: each.numpy() for name, each in feed.items()} for feed in _calibration(model)
        ]
        graph = nncf.quantize(graph, nncf.Dataset(feeds), model_type=nncf.ModelType.TRANSFORMER)
    settings = {
        "INFERENCE_NUM_THREADS": CORES,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_HYPER_THREADING": True,
    }
    _replace(model, openvino.Core().compile_model(graph, "CPU", settings))


def compiled(model: Any, int8: bool) -> None:
    inner = model[0].auto_model
    if int8:  # Its ops are opaque to the compiler, so they run as they are.
        torch.ao.quantization.quantize_dynamic(inner, {torch.nn.Linear}, inplace=True)  # type: ignore[no-untyped-call]
    else:
        inner.forward = torch.compile(inner.forward, dynamic=True)


PEERS: dict[str, Callable[[Any], object]] = {
    name: functools.partial(change, int8=int8)
    for change, names in [
        (compiled, ("torch.compile", "torch's dynamic int8")),
        (onnx_runtime, ("ONNX Runtime", "ONNX Runtime in int8")),
        (open_vino, ("OpenVINO", "OpenVINO in int8")),
    ]
    for int8, name in zip((False, True), names, strict=True)
}
