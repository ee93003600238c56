"""Real PyTorch exports against ONNX Runtime. Needs torch, onnxscript, safetensors and huggingface_hub."""

from pathlib import Path

import numpy as np
import pytest

from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.passes import simplify
from support.onnx_models import noise, run_onnx_runtime
from support.plans import run_plan

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("core", ["portable", "cortex-a53"])]


def assert_plan_matches(path, core, inputs):
    graph = simplify(import_model([path], ImportOptions({name: x.shape for name, x in inputs.items()})))
    actual = run_plan(graph, core, inputs)
    for name, expected in run_onnx_runtime(path, inputs).items():
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
    return graph


def download(repository, name):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, name)


def resnet18(torch):
    """Its modules are named as timm names them."""
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self, before, after):
            super().__init__()
            stride = after // before
            self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
            self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
            shortcut = nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)
            self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

        def forward(self, x):
            return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()

    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    layers |= {"relu": nn.ReLU(), "maxpool": nn.MaxPool2d(3, 2, 1)}
    for index, width in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{index}"] = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    return network.eval()


@pytest.mark.parametrize("dynamo", [False, True])
def test_resnet18(core, dynamo, tmp_path):
    torch = pytest.importorskip("torch")
    network, image, path = resnet18(torch), noise(1, 3, 224, 224), tmp_path / "resnet18.onnx"
    weights = download("timm/resnet18.a1_in1k", "model.safetensors")
    network.load_state_dict(pytest.importorskip("safetensors.torch").load_file(weights))
    torch.onnx.export(network, (torch.from_numpy(image),), path, input_names=["image"], dynamo=dynamo)
    graph = assert_plan_matches(path, core, {"image": image})
    assert sum(node.op.kind == "Transpose" for node in graph.nodes) == 1


def test_minilm(core):
    path = Path(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.array([[101, *range(2000, 2022), 102, *[0] * 8]], np.int64)
    inputs = {"input_ids": tokens, "attention_mask": (tokens > 0).astype(np.int64), "token_type_ids": tokens * 0}
    assert_plan_matches(path, core, inputs)
