from copy import deepcopy

import pytest
import torch
from msgspec.structs import replace
from torch.nn import functional

from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.training.acceleration import prepare_for_training
from multibox.training.convolution import convolve
from multibox.training.muon import Muon
from multibox.training.recipe import RECIPES
from multibox.training.whitening import input_moments, whitener

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("activation", [None, "relu", "swish"])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "groups"),
    [(3, 1, 1, 4), (3, 2, 1, 4), (5, 2, 2, 4), (7, 1, 3, 4), (3, 1, 0, 4), (4, 2, 1, 4), (1, 1, 0, 1), (3, 2, 1, 2)],
)
def test_convolutions_and_their_gradients_are_pytorchs(kernel, stride, padding, groups, activation, precision):
    layer = torch.nn.Conv2d(4, 4, kernel, stride, padding, groups=groups)
    # Small whole numbers, whose sums bfloat16 holds exactly.
    shapes = (2, 4, 9, 10), layer.weight.shape, (4,)
    inputs = [torch.randint(-1, 2, shape).float().requires_grad_() for shape in shapes]
    with torch.autocast("cpu", precision, enabled=precision == torch.bfloat16):
        ours = convolve(layer, *inputs, activation)
        frozen = convolve(layer, *(each.detach() for each in inputs), activation)
    theirs = functional.conv2d(*inputs, stride, padding, groups=groups)
    theirs = {"relu": functional.relu, "swish": functional.silu, None: torch.clone}[activation](theirs)
    assert ours.dtype == frozen.dtype == precision
    rounding = {"rtol": 0.02, "atol": 0.1} if (activation, precision) == ("swish", torch.bfloat16) else {}
    torch.testing.assert_close((ours.float(), frozen.float()), (theirs, theirs), **rounding)
    gradient = torch.randint_like(theirs, -1, 2)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, gradient), torch.autograd.grad(theirs, inputs, gradient), **rounding
    )


@pytest.mark.parametrize(
    "backbone", ["mobilenetv4_conv_small", "resnet18", "mobilenetv3_small_050", "efficientnet_b0", "densenet121"]
)
def test_folding_and_freezing_change_no_output(backbone):
    spec = preset("mobile")
    model = SSD(
        replace(spec, network=replace(spec.network, backbone=backbone), input=replace(spec.input, width=96, height=64))
    )
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
                values += 0.1 * torch.rand_like(values)
    fast = deepcopy(model)
    prepare_for_training(fast, RECIPES["mobile"])
    pictures = torch.randn(2, 3, 64, 96)
    torch.testing.assert_close(fast.backbone(pictures), model.backbone.eval()(pictures), rtol=1e-3, atol=1e-3)
    assert any("forward" in vars(layer) for layer in fast.modules())
    filters = [weight.requires_grad for weight in fast.backbone.parameters() if weight.ndim == 4]
    assert not filters[0]
    assert filters[-1]


@pytest.mark.parametrize("name", ["ssd512", "ssdlite320"])
def test_strided_gradients_are_right_on_a_map_one_cell_wide(name):
    model = SSD(preset(name, size_wh=(96, 64))).to(memory_format=torch.channels_last)
    prepare_for_training(model, RECIPES[name])
    layer = next(each for each in model.extras[3].modules() if getattr(each, "stride", 0) == (2, 2))
    features = torch.randn(2, 2, 1, layer.in_channels).permute(0, 3, 1, 2).bfloat16()
    plain = functional.conv2d(features.float(), layer.weight, layer.bias, 2, 1, groups=layer.groups)
    expected = torch.autograd.grad(plain.sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(features)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), layer.weight), expected)


@pytest.mark.parametrize(("kernel", "rows"), [(5, 1), (7, 2)])
def test_gradients_are_right_on_a_map_lower_than_its_padding(kernel, rows):
    layer = torch.nn.Conv2d(128, 256, kernel, padding=kernel // 2).to(memory_format=torch.channels_last)
    features = torch.randn(2, rows, 3, 128).permute(0, 3, 1, 2).bfloat16()
    expected = torch.autograd.grad(layer(features.float()).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        output = convolve(layer, features, layer.weight, layer.bias)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), layer.weight), expected, rtol=0.01, atol=0.01)


def test_bytes_and_floats_are_normalised_alike():
    model = SSD(preset("mobile")).eval()
    pixels = torch.randint(256, (1, 320, 320, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    torch.testing.assert_close(model(pixels), model(pixels.float()))


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_agrees_with_pytorchs(shape):
    theirs = torch.nn.Parameter(torch.randn(shape))
    ours, start = torch.nn.Parameter(theirs.detach().clone()[..., None, None]), theirs.detach().clone()
    reference = torch.optim.Muon([theirs], lr=0.01, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimiser = Muon([{"params": [ours], "lr": 0.01, "weight_decay": 0.1}], 0.9, torch.float32)
    for _ in range(3):
        theirs.grad = torch.randn(shape)
        ours.grad = theirs.grad.clone()[..., None, None]
        reference.step(), optimiser.step()
    assert (ours[..., 0, 0] - theirs).norm() < 0.05 * (theirs - start).norm()


def mixing_with(*strengths):
    return torch.diag(torch.tensor(strengths)) @ torch.linalg.qr(torch.randn(4, 4)).Q


def test_whitening_evens_out_all_but_the_faintest_directions():
    torch.manual_seed(0)
    inputs = torch.randn(10_000, 4) @ mixing_with(10.0, 5, 2, 1e-3)
    white = inputs @ whitener(inputs.T @ inputs / len(inputs), damping=1e-3).T
    strengths = torch.linalg.svdvals(white) / torch.linalg.svdvals(white)[0]
    assert strengths.tolist() == pytest.approx([1, 1, 1, 0], abs=0.01)
    assert whitener(torch.zeros(4, 4), damping=0.02).isfinite().all()  # of a layer whose inputs are all dead
    few = torch.rand(8, 960)
    assert whitener(few.T @ few / 8, damping=1e-12).isfinite().all()


def test_a_whitened_step_changes_the_outputs_alike_however_the_inputs_are_mixed():
    def change_of_outputs(inputs, whitens):
        weight = torch.nn.Parameter(torch.zeros(3, 4, 1, 1))
        optimiser = Muon([{"params": [weight], "lr": 1, "weight_decay": 0}], 0.9, torch.float32)
        weight.grad = (errors.T @ inputs)[..., None, None]
        if whitens:
            optimiser.whiten(weight, inputs.T @ inputs / len(inputs), damping=1e-3)
        optimiser.step()
        return functional.normalize((inputs @ weight.detach().flatten(1).T).flatten(), dim=0)

    torch.manual_seed(0)
    plain, errors, mixing = torch.randn(50, 4), torch.randn(50, 3), mixing_with(10.0, 5, 2, 1)
    assert change_of_outputs(plain, True) @ change_of_outputs(plain @ mixing, True) > 0.999
    assert change_of_outputs(plain, False) @ change_of_outputs(plain @ mixing, False) < 0.9


def test_inputs_are_measured_for_the_pointwise_filters_that_learn():
    layers = torch.nn.Sequential(*(torch.nn.Conv2d(2, 2, kernel) for kernel in (1, 1, 3)))
    layers[1].requires_grad_(False)
    pictures = torch.tensor([1.0, 3]).view(1, 2, 1, 1).expand(2, 2, 4, 4)
    moments = input_moments(layers, lambda: layers(pictures))
    assert {name: each.tolist() for name, each in moments.items()} == {"0.weight": [[1, 3], [3, 9]]}
    assert not layers[0]._forward_pre_hooks
