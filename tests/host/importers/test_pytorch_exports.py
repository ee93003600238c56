"""Programs that PyTorch itself exports, against its own results.

These need torch and torchvision. The architectures also need timm, transformers and ultralytics, and PT2E torchao.
"""

import numpy as np
import pytest

from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import ops, reference
from armplan_compiler.passes import simplify
from support import pytorch_architectures
from support.plans import run_plan
from support.pytorch_results import PROGRAMS, recorded, run_in_pytorch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
each_form = pytest.mark.parametrize("form", pytorch_architectures.FORMS)

ROWS_IN_ONE_EXPORT = 40


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    with module.no_grad():
        yield module


def module_of(torch, function, **members):
    model = type("Model", (torch.nn.Module,), {"forward": function})()
    for name, member in members.items():
        model.register_buffer(name, member) if isinstance(member, torch.Tensor) else setattr(model, name, member)
    return model.eval()


def exported(torch, model, inputs, form, folder, **options):
    program = torch.export.export(model, tuple(inputs), **options)
    torch.export.save(program.run_decompositions() if form == "decomposed" else program, folder / "model.pt2")
    return [folder / "model.pt2"]


def assert_close(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected)
    for result, wanted in zip(actual.values(), map(np.asarray, expected), strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * largest + 1e-7, strict=True)


def assert_same_steps(torch, graph, model, steps, tolerance=1e-4):
    inputs = [dict(zip(graph.inputs, (x.numpy().copy() for x in step), strict=True)) for step in steps]
    for actual, step in zip(reference.run_sequence(simplify(graph), inputs), steps, strict=True):
        expected = [x for x in torch.utils._pytree.tree_leaves(model(*step)) if x is not None]
        assert_close(actual, expected, tolerance)


@pytest.mark.parametrize("name", pytorch_architectures.NAMES)
def test_architecture(torch, name, tmp_path):
    pytorch_architectures.export(torch, name, tmp_path)
    inputs, expected = (dict(np.load(tmp_path / f"{part}.npz")) for part in ("inputs", "expected"))
    for form in pytorch_architectures.FORMS:
        graph = simplify(import_model([tmp_path / f"{form}.pt2"]))
        assert_close(run_plan(graph, "portable", inputs), expected.values())


def is_exportable(program):
    """Python's own functions leave no node on fixed sizes, and a size from `item()` needs checks to be traced."""
    return all(step.target.startswith("torch.ops") and "item" not in step.target for step in program.steps)


@each_form
@pytest.mark.parametrize("first", range(0, len(PROGRAMS), ROWS_IN_ONE_EXPORT))
def test_rows_as_pytorch_writes_them(torch, form, first, tmp_path):
    programs = list(filter(is_exportable, PROGRAMS[first : first + ROWS_IN_ONE_EXPORT]))

    def forward(self, *inputs):
        remaining, outputs = iter(inputs), []
        for number, program in enumerate(programs):
            tensors = {
                x: getattr(self, f"b{number}_{x.serial}") if x.stored else next(remaining) for x in program.given
            }
            outputs += run_in_pytorch(torch, program, tensors)[1]
        return outputs

    buffers = {
        f"b{number}_{x.serial}": torch.tensor(program.arrays[x])
        for number, program in enumerate(programs)
        for x in program.given
        if x.stored
    }
    arrays = [array for program in programs for array in program.inputs.values()]
    graph = import_model(
        exported(torch, module_of(torch, forward, **buffers), map(torch.tensor, arrays), form, tmp_path)
    )
    actual = iter(reference.run(simplify(graph), dict(zip(graph.inputs, arrays, strict=True))).values())
    wrong = [
        str(program)
        for program in programs
        for expected in recorded(program)[1].values()
        if not np.allclose(next(actual), expected, rtol=1e-4, atol=1e-5, equal_nan=True)
    ]
    assert not wrong


def regions(self, x):
    import torch

    y = x * 2
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        y[:, 1:].add_(x[:, :-1].sin())
        z = y + 1
    with torch.enable_grad():
        y[0] = z[1]
    return y, z, None, torch.cond(x.sum() > 0, lambda a: (a + 1).relu_(), lambda a: a.cos(), (y,))


def stream(self, x):
    self.history[:, :-1] = self.history[:, 1:].clone()
    self.history[:, -1] = x.sum(1)
    self.cache.index_copy_(0, self.position % 3, x[:1])
    self.position += 1
    self.mean = 0.9 * self.mean + x
    return self.history * 2, self.cache + self.mean.sum(), self.position + 0


def detections(self, boxes, scores):
    from torchvision.ops import nms

    boxes = boxes.abs().cumsum(1)
    kept = scores > -0.5
    boxes, scores = boxes[kept], scores[kept]
    chosen = nms(boxes, scores, 0.3)
    return boxes[chosen], scores[chosen]


def layers(torch):
    """Each with the shapes of its inputs."""
    nn, zeros = torch.nn, torch.zeros
    attention, encoder = (
        nn.MultiheadAttention(8, 2, batch_first=True),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    )
    state = {"history": zeros(2, 4), "cache": zeros(3, 3), "position": zeros(1).long(), "mean": torch.ones(2, 3)}
    return {
        "regions": (module_of(torch, regions), [(2, 3)]),
        "stream": (module_of(torch, stream, **state), [(2, 3)]),
        "detections": (module_of(torch, detections), [(20, 4), (20,)]),
        "attention": (
            module_of(torch, lambda self, x, y: self.layer(x, y, y, y[..., 0] > 1), layer=attention),
            [(2, 3, 8), (2, 5, 8)],
        ),
        "encoder": (nn.TransformerEncoder(encoder, 2), [(1, 5, 8)]),
        "transformer": (nn.Transformer(8, 2, 1, 1, 16), [(4, 1, 8), (3, 1, 8)]),
        "lstm": (nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), [(2, 3, 3)]),
        "gru": (nn.GRU(3, 4), [(4, 3)]),
        "bfloat16": (
            module_of(torch, lambda self, x: self.layer(x.bfloat16()).float(), layer=nn.Linear(3, 4).bfloat16()),
            [(2, 3)],
        ),
        "channels last": (
            nn.Sequential(
                nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)), nn.Conv2d(4, 4, 2), nn.AdaptiveAvgPool2d(1)
            ).to(memory_format=torch.channels_last),
            [(1, 3, 6, 6)],
        ),
        "spectrogram": (
            module_of(
                torch, lambda _, x: torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True).abs()
            ),
            [(1, 64)],
        ),
    }


@each_form
@pytest.mark.parametrize(
    "name",
    [
        "regions",
        "stream",
        "detections",
        "attention",
        "encoder",
        "transformer",
        "lstm",
        "gru",
        "bfloat16",
        "channels last",
        "spectrogram",
    ],
)
def test_layers_over_several_runs(torch, name, form, tmp_path):
    model, shapes = layers(torch)[name]
    steps = [[torch.randn(shape) for shape in shapes] for _ in range(5)]
    graph = import_model(exported(torch, model.eval(), steps[0], form, tmp_path))
    assert_same_steps(torch, graph, model, steps, 2e-2 if name == "bfloat16" else 1e-4)


def suggested(paths):
    with pytest.raises(Exception, match="--dim") as refusal:
        import_model(paths)
    return ImportOptions(dims=dict(word.split("=") for word in refusal.value.dims[1::2]))


@each_form
@pytest.mark.parametrize("name", ["bert", "deberta-v2", "gpt2", "llama", "modernbert", "roberta"])
def test_a_bounded_number_of_tokens(torch, name, form, tmp_path):
    inner, inputs = pytorch_architectures.example(torch, name)
    model = module_of(torch, lambda self, ids, mask: self.inner(ids, attention_mask=mask)[0], inner=inner)
    tokens = {1: torch.export.Dim("tokens", max=40)}
    paths = exported(torch, model, inputs.values(), form, tmp_path, dynamic_shapes=(tokens, tokens))
    steps = [[torch.randint(2, 99, (1, count)), (torch.arange(count) < 30).long()[None]] for count in (1, 7, 40)]
    assert_same_steps(torch, import_model(paths, suggested(paths)), model, steps)


@each_form
@pytest.mark.parametrize("name", ["resnet18", "lraspp_mobilenet_v3_large", "shufflenet_v2_x0_5"])
def test_an_image_of_another_size(torch, name, form, tmp_path):
    model, _ = pytorch_architectures.example(torch, name)
    open_axes = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    paths = exported(torch, model, [torch.randn(2, 3, 96, 128)], form, tmp_path, dynamic_shapes=(open_axes,))
    (input_name,) = import_model(paths, suggested(paths)).inputs
    graph = import_model(paths, ImportOptions({input_name: (1, 3, 80, 72)}))
    assert_same_steps(torch, graph, model, [[torch.randn(1, 3, 80, 72)]])


@each_form
def test_pt2e_runs_in_integers(torch, form, tmp_path):
    pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

    model, inputs = pytorch_architectures.example(torch, "resnet18")
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    observed = pt2e.prepare_pt2e(torch.export.export(model, (inputs["x"],)).module(), quantizer)
    observed(inputs["x"])
    quantized = pt2e.convert_pt2e(observed)
    graph = simplify(import_model(exported(torch, quantized, [inputs["x"]], form, tmp_path)))
    assert not any(isinstance(node.op, ops.Conv) for node in graph.nodes)
    actual, expected = (
        run_plan(graph, "portable", {"x": inputs["x"].numpy()})["output_0"],
        quantized(inputs["x"]).numpy(),
    )
    assert np.sqrt(np.mean((actual - expected) ** 2)) < 0.08 * expected.std()
