"""Exports published architectures with random weights, as exported and decomposed, with PyTorch's own results.

    PYTHONPATH=tests python -m support.pytorch_architectures FOLDER [NAME...]

It needs torch, torchvision, timm, transformers and ultralytics, and nothing of armplan. Exports that FOLDER already
holds are kept.
"""

import inspect
import os
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np

TORCHVISION = """
    alexnet convnext_tiny densenet121 efficientnet_b0 googlenet mnasnet0_5 mobilenet_v2 mobilenet_v3_small
    regnet_y_400mf resnet18 shufflenet_v2_x0_5 squeezenet1_1 swin_v2_t
    lraspp_mobilenet_v3_large deeplabv3_mobilenet_v3_large
"""
TIMM = """
    beit_base_patch16_224 cait_xxs24_224 coat_lite_tiny coatnet_nano_rw_224 convit_tiny convmixer_768_32
    convnextv2_atto crossvit_tiny_240 cs3darknet_focus_s davit_tiny deit_tiny_distilled_patch16_224 dla46_c dpn68
    eca_halonext26ts edgenext_xx_small efficientformerv2_s0 efficientvit_b0 eva02_tiny_patch14_224 fastvit_t8
    focalnet_tiny_srf gcvit_xxtiny ghostnetv2_100 gmlp_ti16_224 hgnetv2_b0 inception_next_atto lambda_resnet26t
    levit_128s mambaout_femto maxvit_pico_rw_256 mixnet_s mobilenetv4_conv_small mobilevit_xxs nest_tiny pit_ti_224
    poolformer_s12 pvt_v2_b0 repvgg_a0 res2net50_48w_2s resnest14d resnetblur18 rexnet_100 sequencer2d_s skresnet18
    swin_tiny_patch4_window7_224 test_nfnet test_vit3 tf_efficientnet_lite0 twins_svt_small volo_d1_224
    xcit_nano_12_p16_224 hiera_tiny_224 mvitv2_tiny repvit_m0_9 selecsls42 shvit_s1 starnet_s050 swiftformer_xs
    tf_efficientnet_cc_b0_4e tiny_vit_5m_224 tnt_s_patch16_224 tresnet_m visformer_tiny
"""
ULTRALYTICS = "yolov5n yolov8n-seg yolov10n yolo11n-pose yolo12n yolo26n"
TRANSFORMERS = "albert bert deberta-v2 distilbert gpt2 llama mobilebert modernbert mpnet roberta"
NAMES = [*TORCHVISION.split(), *TIMM.split(), *ULTRALYTICS.split(), *TRANSFORMERS.split()]

FORMS = ("exported", "decomposed")
SIDE, TOKENS, VOCABULARY = 64, 12, 100
TEXT_MODEL = {
    "vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4,
    "intermediate_size": 64, "max_position_embeddings": 64, "pad_token_id": 1, "use_cache": False,
}  # fmt: skip


def image_model(name):
    """Returns the model, and the side of the smallest image that it is known to take."""
    if name in TORCHVISION.split():
        from torchvision.models import get_model

        extras = {"weights_backbone": None} if name.endswith("large") else {}
        return get_model(name, num_classes=10, **extras), SIDE
    if name in ULTRALYTICS.split():
        os.environ.setdefault("YOLO_OFFLINE", "true")
        from ultralytics import YOLO

        return YOLO(f"{name}.yaml").model, SIDE
    import timm

    model = timm.create_model(name, num_classes=10)
    config = model.pretrained_cfg
    return model, config["input_size"][-1] if config["fixed_input_size"] or config.get("min_input_size") else SIDE


def drop_repeated_blocks(torch, model):
    """Two of a kind are enough, since windows may shift in every second block."""
    for blocks in list(model.modules()):
        if isinstance(blocks, torch.nn.Sequential | torch.nn.ModuleList):
            kinds = [re.sub(r"\d\.\d+", "", repr(block)) for block in blocks]
            for index in reversed(range(2, len(blocks))):
                if kinds[index] == kinds[index - 1] and any(True for _ in blocks[index].children()):
                    del blocks[index]


def randomize(torch, model, run):
    """Initializers leave many vectors at 0 or 1, which would hide mistakes. Batch norms get their true statistics."""
    for name, weight in model.named_parameters():
        if weight.std() < 1e-3:
            is_scale = weight.squeeze().ndim <= 1 and "bias" not in name
            weight.copy_(torch.randn_like(weight) * (0.1 if weight.squeeze().ndim <= 1 else 0.02) + 0.7 * is_scale)
    norms = [layer for layer in model.eval().modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1
    if norms:
        run()
    for norm in norms:
        norm.eval().running_var.add_(0.1 * norm.running_var.mean())


def example(torch, name):
    """Returns the model, and its inputs by name."""
    torch.manual_seed(0)
    if name in TRANSFORMERS.split():
        from transformers import AutoConfig, AutoModel

        model = AutoModel.from_config(AutoConfig.for_model(name, **TEXT_MODEL))
        randomize(torch, model, None)
        mask = (torch.arange(TOKENS) < TOKENS - 3).long()[None]
        return model, {"input_ids": torch.randint(2, VOCABULARY, (1, TOKENS)), "attention_mask": mask}
    model, side = image_model(name)
    if name not in [*ULTRALYTICS.split(), "hgnetv2_b0"]:  # These join the outputs of all their blocks.
        drop_repeated_blocks(torch, model)
    randomize(torch, model, partial(model, torch.randn(4 if side == SIDE else 2, 3, side, side)))
    return model, {next(iter(inspect.signature(model.forward).parameters)): torch.randn(1, 3, side, side)}


def export(torch, name, folder):
    model, inputs = example(torch, name)
    results = torch.utils._pytree.tree_leaves(model(**inputs))
    program = torch.export.export(model, (), inputs)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", **{f"output_{index}": result for index, result in enumerate(results)})
    torch.export.save(program, folder / "exported.pt2")
    torch.export.save(program.run_decompositions(), folder / "decomposed.pt2")


def main(folder, *names):
    import torch

    with torch.no_grad():
        for name in names or NAMES:
            if not Path(folder, name, "decomposed.pt2").exists():
                export(torch, name, Path(folder, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
