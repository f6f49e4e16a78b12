"""ONNX's own node tests for the five norms, from the installed onnx package."""

import importlib

import fusenorm
import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

MODULES = {
    "LayerNormalization": "layernormalization",
    "RMSNormalization": "rmsnormalization",
    "GroupNormalization": "groupnormalization",
    "InstanceNormalization": "instance_normalization",
    "BatchNormalization": "batch_normalization",
}


def collect():
    # Importing a module defines its cases; collect_testcases would run those of every operator.
    for module in MODULES.values():
        importlib.import_module(f"{node_cases.__name__}.{module}")
    return [case for case in node_cases._NodeTestCases if "_expanded" not in case.name]


def layer(x, scale, bias, axis=-1, epsilon=1e-5):
    mean, inv_std = np.empty((2, *x.shape[:axis], *[1] * len(x.shape[axis:])), np.float32)
    y = fusenorm.layer_norm(x, scale, bias, epsilon, axis=axis, mean=mean, inv_std=inv_std)
    return [y, mean, inv_std]


def rms(x, scale, axis=-1, epsilon=1e-5):
    return [fusenorm.rms_norm(x, scale, epsilon, axis=axis)]


def group(x, scale, bias, num_groups, epsilon=1e-5):
    return [fusenorm.group_norm(x, num_groups, scale, bias, epsilon)]


def instance(x, scale, bias, epsilon=1e-5):
    return [fusenorm.instance_norm(x, scale, bias, epsilon)]


def batch(x, scale, bias, mean, var, epsilon=1e-5, momentum=0.9, training_mode=0):
    if not training_mode:
        return [fusenorm.batch_norm(x, mean, var, scale, bias, epsilon)]
    y, *own = fusenorm.batch_norm(x, None, None, scale, bias, epsilon, return_stats=True)
    return [
        y,
        *(old * momentum + new * (1 - momentum) for old, new in zip((mean, var), own, strict=True)),
    ]


OPERATORS = dict(zip(MODULES, (layer, rms, group, instance, batch), strict=True))
CASES = collect()


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)
    assert len(CASES) >= 46


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_passes(case):
    (node,) = case.model.graph.node
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    ((inputs, outputs),) = case.data_sets
    for got, expected in zip(OPERATORS[node.op_type](*inputs, **attributes), outputs, strict=True):
        np.testing.assert_allclose(got, expected, rtol=case.rtol, atol=case.atol, strict=True)
