"""Hands an ONNX model's norm nodes to fusenorm's custom-op library for ONNX Runtime."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import onnx

_DOMAIN = "ai.fusenorm"
_OPERATORS = {
    ("", "LayerNormalization"),
    ("", "RMSNormalization"),
    ("", "SimplifiedLayerNormalization"),
    ("com.microsoft", "SkipLayerNormalization"),
    ("com.microsoft", "SkipSimplifiedLayerNormalization"),
}
_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)

_Known = dict[str, tuple[int, list[int] | None]]  # Element type and shape; -1 is an unknown extent.


def rename_norms(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Renames norm nodes in place, as LayerNormalization to FusenormLayerNormalization.

    Returns those nodes, and warns if there are none.

    It leaves any in double or in types that may be mixed, any whose scale or
    bias is broadcast or of unknown shape, and those within model.functions. Fuse the model's norms
    first: ONNX Runtime's optimizer makes only its own operators. Load a model of over 2 GB with
    load_external_data=False.
    """
    # ONNX Runtime's optimizer uses its domain without importing it, which shape inference refuses.
    _import(model, "com.microsoft")
    inferred = onnx.shape_inference.infer_shapes(model).graph
    versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    renamed = list(_rename(model.graph, inferred, {}, max(versions, default=0)))
    if renamed:
        _import(model, _DOMAIN)
    else:
        warnings.warn(
            "rename_norms found no norm node that it can rename. If the model spells its norms out "
            "as ReduceMean and so on, have ONNX Runtime fuse them first",
            stacklevel=2,
        )
    return renamed


def _import(model: onnx.ModelProto, domain: str) -> None:
    if all(opset.domain != domain for opset in model.opset_import):
        model.opset_import.add(domain=domain, version=1)


def _rename(
    graph: onnx.GraphProto, inferred: onnx.GraphProto, outer: _Known, opset: int
) -> Iterator[onnx.NodeProto]:
    # The optimizer needs shapes, and cannot infer them past a custom operator.
    del graph.value_info[:]
    graph.value_info.extend(inferred.value_info)
    known = dict(outer)
    for value in (*inferred.value_info, *inferred.input, *inferred.output):
        tensor = value.type.tensor_type
        shape = [dim.dim_value or -1 for dim in tensor.shape.dim]
        known[value.name] = tensor.elem_type, shape if tensor.HasField("shape") else None
    known |= {each.name: (each.data_type, list(each.dims)) for each in graph.initializer}

    for node, twin in zip(graph.node, inferred.node, strict=True):
        for attribute, twin_attribute in zip(node.attribute, twin.attribute, strict=True):
            if attribute.HasField("g"):
                yield from _rename(attribute.g, twin_attribute.g, known, opset)
        operator = node.domain.removeprefix("ai.onnx"), node.op_type
        if operator in _OPERATORS and _fits(node, known, opset):
            node.domain, node.op_type = _DOMAIN, "Fusenorm" + node.op_type
            yield node


def _fits(node: onnx.NodeProto, known: _Known, opset: int) -> bool:
    types = {known.get(name, (0, None))[0] for name in (*node.input, node.output[0])} - {0}
    integers = {each.name: each.i for each in node.attribute}
    if len(types) != 1 or types.pop() not in _TYPES or integers.get("stash_type", 1) != 1:
        return False
    if node.op_type.startswith("Skip"):
        return True  # Their parameters are one row by definition.
    # Only the standard LayerNormalization promises that x has the scale's type.
    same_type = node.op_type == "LayerNormalization" and opset >= 17
    if not same_type and not known.get(node.input[0], (0, None))[0]:
        return False

    x, *parameters = (known.get(name, (0, None))[1] for name in node.input if name)
    axis = integers.get("axis", -1)
    row = x[axis:] if x is not None else [-1] * -axis

    def spans_row(shape: list[int] | None) -> bool:
        if shape is None or not row or len(shape) != len(row):
            return False
        # Any extent but 1 has to be the row's, or the model is invalid.
        return all(own > 1 or own == whole == 1 for own, whole in zip(shape, row, strict=True))

    return all(map(spans_row, parameters))
