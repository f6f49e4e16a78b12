"""Gradients through the functions, the operators and patched modules, against float64."""

import copy

import fusenorm.torch
import peft
import pytest
import torch
import transformers
from expected import FLOATS, tensor
from fusenorm import _native
from torch.nn import functional

NAMES = ["layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm"]
ROUTES = {
    "function": lambda name: getattr(fusenorm, name),
    "operator": lambda name: getattr(torch.ops.fusenorm, name),
}
SHARES = {torch.float32: 2e-6, torch.float16: 2**-10, torch.bfloat16: 2**-7}


@pytest.fixture
def backwards(monkeypatch):
    """Grows by one whenever the backward kernel runs."""
    seen = []
    for name in ("norm_backward", "node_backward"):
        real = getattr(_native, name)
        monkeypatch.setattr(_native, name, lambda *a, real=real: seen.append(None) or real(*a))
    return seen


def reference(name):
    def norm(x, *parameters):
        if "layer" in name:
            return functional.layer_norm(x, x.shape[-1:], *parameters, 1e-5)
        return functional.rms_norm(x, x.shape[-1:], *parameters, 1e-6)

    return (lambda x, r, *rest: (norm(x + r, *rest), x + r)) if "add" in name else norm


def operands(name, dtype=torch.float32, mean=0, spread=1):
    x = (tensor(3, 13, 70) * spread + mean).to(dtype)
    # The sum of x and itself is exact.
    rows = [x, x.clone()] if "add" in name else [x]
    return rows + [tensor(70, dtype=dtype, seed=seed) for seed in range(1 + ("layer" in name))]


def gradients(call, inputs, learned=None, **options):
    inputs = [each.detach().requires_grad_(learned in (None, i)) for i, each in enumerate(inputs)]
    results = call(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    pairs = [
        (y, tensor(*y.shape, dtype=torch.bfloat16, seed=9 + i).to(y.dtype))
        for i, y in enumerate(results)
        if y.requires_grad
    ]
    wanted = [each for each in inputs if each.requires_grad]
    results, seeds = zip(*pairs, strict=True)
    return wanted, torch.autograd.grad(results, wanted, seeds, **options)


def assert_match(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.double() - b).abs().max() <= SHARES[a.dtype] * b.abs().max()


def assert_gradients(call, exact, inputs, learned=None):
    assert_match(
        gradients(call, inputs, learned)[1],
        gradients(exact, [each.double() for each in inputs], learned)[1],
    )


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", NAMES)
def test_gradients_are_float64s(name, route, backwards):
    call, exact = ROUTES[route](name), reference(name)
    cases = [operands(name, dtype) for dtype in FLOATS]
    cases += [operands(name, mean=1e4), operands(name, spread=1e20)]
    for inputs in cases:
        assert_gradients(call, exact, inputs)
    for learned in range(len(cases[0])):
        assert_gradients(call, exact, cases[0], learned)
    assert len(backwards) == len(cases) + len(cases[0])


def test_compiled_functions_and_operators_have_gradients_without_a_break(backwards):
    def chain(find):
        def forward(x, residual, weight, bias):
            y, total = find("add_rms_norm")(find("layer_norm")(x, weight, bias), residual, weight)
            return find("add_layer_norm")(find("rms_norm")(y, weight), total, weight, bias)

        return forward

    for find in ROUTES.values():
        compiled = torch.compile(chain(find), fullgraph=True)
        assert_gradients(compiled, chain(reference), operands("add_layer_norm"))
    assert len(backwards) == 8


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", NAMES)
def test_second_derivatives_are_right(name, route):
    def second(call, inputs):
        inputs, first = gradients(call, inputs, create_graph=True)
        loss = sum(each.square().sum() for each in first)
        return torch.autograd.grad(loss, inputs, materialize_grads=True)

    inputs = operands(name)
    assert_match(
        second(ROUTES[route](name), inputs),
        second(reference(name), [each.double() for each in inputs]),
    )


def test_a_patched_module_still_takes_a_batch_of_gradients():
    module, x = torch.nn.LayerNorm(8), tensor(3, 8)
    twin = copy.deepcopy(module)
    fusenorm.torch.patch(twin)
    jacobian = torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(twin, x, vectorize=True), jacobian(module, x))


def test_options_axes_and_mixed_types_have_gradients():
    x, weight = tensor(4, 5, 6, dtype=torch.bfloat16).mT, tensor(6, 5)
    assert_gradients(
        lambda x, w, b: fusenorm.rms_norm(x, w, axis=1, bias=b, weight_offset=1, y_type="f32"),
        lambda x, w, b: functional.rms_norm(x, (6, 5), w + 1, 1e-6) + b,
        [x, weight, weight],
    )
    assert_gradients(
        fusenorm.add_rms_norm, reference("add_rms_norm"), [x, tensor(4, 6, 5), weight[0]]
    )
    x = tensor(0, 5).requires_grad_()
    weight = tensor(5).requires_grad_()
    fusenorm.layer_norm(x, weight).sum().backward()
    assert x.grad.shape == (0, 5) and not weight.grad.any()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: fusenorm.rms_norm(x, gate=x),
        lambda x: fusenorm.rms_norm(x.detach(), scale=x[:, 0]),
        lambda x: fusenorm.layer_norm(x, groups=2),
        lambda x: fusenorm.layer_norm(x, out=torch.empty(x.shape)),
        lambda x: fusenorm.add_rms_norm(x, x, sum_out=torch.empty(x.shape))[0],
        lambda x: fusenorm.norm_add_norm(x.detach(), x.detach(), x[0, 0], None)[1],
        lambda x: fusenorm.rms_norm_rope(x, None, x[:, 0, :2], x[:, 0, :2]),
        fusenorm.l2_norm,
    ],
)
def test_a_call_with_no_backward_kernel_raises(call):
    with pytest.raises(NotImplementedError, match="no backward pass"):
        call(tensor(2, 3, 4).requires_grad_()).sum().backward()


def test_lora_fine_tuning_follows_the_unpatched_loss_curve(calls, backwards):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 50}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=4, initializer_range=0.2
    )
    torch.manual_seed(0)
    lora = peft.LoraConfig(target_modules="all-linear")
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), lora)
    model.base_model.model.model.norm.requires_grad_()
    twin, ids = copy.deepcopy(model), torch.randint(50, (4, 24))
    assert len(fusenorm.torch.patch(twin).swapped) == 5
    twin.gradient_checkpointing_enable({"use_reentrant": False})

    def losses(model):
        optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
        for _ in range(30):
            optimizer.zero_grad()
            loss = model.train()(ids, labels=ids, use_cache=False).loss
            loss.backward()
            optimizer.step()
            yield loss.item()

    theirs, ours = list(losses(model)), list(losses(twin))
    assert theirs[-1] < theirs[0] / 2
    assert ours == pytest.approx(theirs, rel=1e-3)
    assert len(backwards) >= 30 * 4
    calls.clear()
    assert twin.eval()(ids).logits.requires_grad and len(calls) == 5
