"""The custom operators in the real ONNX Runtime, against float64 and its built-in ones."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from fusenorm.onnx import rename_norms
from onnx import helper
from ort_minilm import fused_minilm, published_minilm, token_feed


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def session(model, threads=2, profile=None):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(os.environ["FUSENORM_ONNXRUNTIME"])
    options.intra_op_num_threads = threads
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def one_node(op, inputs, outputs=("y",), **attributes):
    """An input of None is left out. Returns the model and its feed."""
    feed = {f"in{i}": each for i, each in enumerate(inputs) if each is not None}
    names = [f"in{i}" if each is not None else "" for i, each in enumerate(inputs)]
    node = helper.make_node(
        op, names, outputs, domain="com.microsoft" * ("Skip" in op), **attributes
    )
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in feed.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "norm", declared, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def ours(model, feed, threads=2):
    assert len(rename_norms(model)) == 1
    return session(model, threads).run(None, feed)


def cases():
    x, skip = noise(2, 3, 70) / 100, noise(2, 3, 70, seed=1) / 100
    scale, bias, x_bias = noise(70), noise(70, seed=1), noise(70, seed=2) / 100
    summed = ("y", "", "", "sum")
    yield "LayerNormalization", [x, scale, bias], ("y", "mean", "inv_std"), {}
    yield "LayerNormalization", [x, noise(3, 70)], ("y",), {"axis": 1, "epsilon": 0.01}
    yield "RMSNormalization", [x, scale], ("y",), {}
    yield "RMSNormalization", [x, noise(3, 70)], ("y",), {"axis": -2}
    yield "SimplifiedLayerNormalization", [x, scale], ("y",), {}
    yield "SkipLayerNormalization", [x, skip, scale, bias, x_bias], summed, {}
    yield "SkipLayerNormalization", [x, skip[:1], scale, None, x_bias], summed, {"epsilon": 0.01}
    yield "SkipLayerNormalization", [x[0], skip[0], scale], ("y",), {}
    yield "SkipSimplifiedLayerNormalization", [x, skip, scale, x_bias], summed, {}
    yield "SkipSimplifiedLayerNormalization", [x, skip[0], scale], ("y",), {}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), list(cases()))
def test_each_operator_matches_the_built_in(op, inputs, outputs, attributes, dtype, tolerance):
    inputs = [None if each is None else each.astype(dtype) for each in inputs]
    model, feed = one_node(op, inputs, outputs, **attributes)
    built_in = session(model).run(None, feed)
    for got, expected in zip(ours(model, feed), built_in, strict=True):
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, strict=True)


def test_a_large_mean_is_right_on_any_number_of_threads():
    x = noise(256, 1024) + 10_000
    alone, shared = (ours(*one_node("LayerNormalization", [x, x[0] * 0 + 1]), n)[0] for n in (1, 3))
    centered = x - x.mean(1, np.float64, keepdims=True)
    z = centered / np.sqrt(centered.var(1, keepdims=True) + 1e-5)
    assert (np.abs(shared - z) <= 16 * 2**-24 * (1 + np.abs(z))).all()
    np.testing.assert_array_equal(alone, shared)


def test_an_empty_batch_gives_an_empty_result():
    x = noise(0, 3, 8)
    assert ours(*one_node("SkipLayerNormalization", [x, x, noise(8)]))[0].shape == x.shape


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([noise(2, 8), noise(3, 8), noise(8)], "skip has shape"),
        ([noise(2, 8)] * 2 + [noise(7)], "scale has shape"),
    ],
)
def test_a_wrong_shape_is_named(inputs, message):
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument, match=message):
        ours(*one_node("SkipLayerNormalization", inputs))


@pytest.mark.parametrize(
    "inputs",
    [
        [noise(2, 8).astype("f8"), noise(8).astype("f8")],
        [noise(2, 8), noise(1)],
        [noise(2, 3, 8), noise(2, 1, 8)],
    ],
)
def test_nodes_that_we_cannot_run_stay_built_in(inputs):
    model, feed = one_node("LayerNormalization", inputs)
    with pytest.warns(UserWarning, match="found no norm node"):
        assert rename_norms(model) == []
    assert session(model).run(None, feed)[0].shape == inputs[0].shape


@pytest.mark.parametrize(
    ("opset", "operator"), [(23, "SimplifiedLayerNormalization"), (14, "LayerNormalization")]
)
def test_a_node_whose_x_may_have_another_type_stays_built_in(opset, operator):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        main (float16[2, 4] x, float[4] w) => (float[2, 4] y) {{
          a = com.microsoft.Gelu(x)
          y = {operator}(a, w)
        }}""")
    with pytest.warns(UserWarning, match="found no norm node"):
        assert rename_norms(model) == []
    assert session(model).run(None, {"x": noise(2, 4).astype("f2"), "w": noise(4)})[0].any()


def test_nodes_within_a_branch_are_renamed():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 23]>
        main (bool c, float[1, 2] x, float[2] w) => (float[1, 2] y) {
          y = If (c) <then_branch = yes () => (float[1, 2] a) { a = LayerNormalization(x, w) },
                      else_branch = no () => (float[1, 2] b) { b = Identity(x) }>
        }""")
    feed = {"c": np.array(True), "x": np.float32([[0, 200]]), "w": np.float32([1, 2])}
    np.testing.assert_allclose(ours(model, feed)[0], [[-1, 2]], rtol=1e-6)


def test_minilm_runs_every_norm_on_our_kernels_and_matches_the_published_model(tmp_path):
    feed, model = token_feed((2, 40)), fused_minilm()
    assert len(rename_norms(model)) == 13
    profiled = session(model, profile=tmp_path / "profile")
    expected = onnxruntime.InferenceSession(published_minilm()).run(None, feed)[0]
    np.testing.assert_allclose(profiled.run(None, feed)[0], expected, rtol=0, atol=1e-4)

    events = json.loads(Path(profiled.end_profiling()).read_text())
    ran = Counter(
        each["args"]["op_name"] for each in events if each["name"].endswith("kernel_time")
    )
    norms = {op: count for op, count in ran.items() if "Norm" in op or op == "ReduceMean"}
    assert sum(norms.values()) == 13 and all(op.startswith("Fusenorm") for op in norms), norms
    assert norms["FusenormSkipLayerNormalization"] >= 12
