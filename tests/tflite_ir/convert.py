"""Run in litert-torch's environment: write real models, each with its inputs and eager's outputs."""

import os

import litert_torch
import numpy as np
import torch
import transformers
from ai_edge_quantizer import quantizer, recipe


class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *args):
        return self.model(*args)[0]


def convert(name, model, *args):
    model = First(model).eval()
    litert_torch.convert(model, args).export(f"{name}.tflite")
    np.savez(f"{name}.npz", *args)
    np.save(f"{name}.npy", model(*args).detach())


def quantize(source, name, how, images=()):
    job = quantizer.Quantizer(f"{source}.tflite", how)
    seen = job.calibrate({"serving_default": [{"args_0": each.numpy()} for each in images]}) if len(images) else None
    job.quantize(seen).export_model(f"{name}.tflite", overwrite=True)
    for suffix in (".npz", ".npy"):
        os.link(source + suffix, name + suffix)


torch.manual_seed(0)
images = torch.nn.functional.interpolate(torch.randn(4, 3, 14, 14), 224, mode="bicubic")[:, None]
convert("resnet", transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18"), images[0])
quantize("resnet", "resnet-int8", recipe.static_wi8_ai8(), images)
text = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
convert("minilm", text, torch.randint(1000, 20000, (1, 32)), (torch.arange(32) < 25).long()[None])
quantize("minilm", "minilm-dynamic", recipe.dynamic_wi8_afp32())
config = transformers.MobileNetV2Config(depth_multiplier=0.5, initializer_range=0.2)
convert("mobilenet", transformers.MobileNetV2ForImageClassification(config), images[0])
