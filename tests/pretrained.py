"""Pretrained Hugging Face models with the keyword arguments that a user would pass them."""

import torch
import transformers

# Of different lengths, so that the attention mask has something to hide.
SENTENCES = [
    "The model converted without complaint, and then the interpreter refused to allocate its tensors.",
    "Which op is at fault?",
]


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, {"pixel_values": _noise(1, 3, 224, 224)}


def vit():
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return model, {"pixel_values": _noise(1, 3, 224, 224)}


def bert():
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return transformers.AutoModel.from_pretrained(name), tokenizer(SENTENCES, padding=True, return_tensors="pt")


def distilgpt2():
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return transformers.AutoModelForCausalLM.from_pretrained(name), {**tokens, "use_cache": False}


def smollm2(dtype):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[1], return_tensors="pt")
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype), {**tokens, "use_cache": False}


def smollm2_step():
    """The step of decoding that follows a prompt."""
    model, given = smollm2(torch.float32)
    cache = transformers.DynamicCache(config=model.config)
    with torch.no_grad():
        logits = model(given["input_ids"], cache=cache).logits
    return model, {"input_ids": logits[:, -1:].argmax(-1), "cache": cache}


def t5():
    name = "google-t5/t5-small"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    given = {**tokens, "decoder_input_ids": tokens["input_ids"][:, :6].clone(), "use_cache": False}
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(name), given


def whisper():
    name = "openai/whisper-tiny"
    seconds = torch.arange(48_000) / 16_000
    chirp = 0.3 * torch.sin(2 * torch.pi * (200 + 400 * seconds) * seconds) + 0.01 * _noise(48_000)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(chirp.numpy(), sampling_rate=16_000, return_tensors="pt")["input_features"]
    start = torch.tensor([[50258, 50259, 50359, 50363]])  # Transcribe English, without timestamps.
    given = {"input_features": features, "decoder_input_ids": start, "use_cache": False}
    return transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name), given


MODELS = {
    "ResNet-50": resnet,
    "BERT-base": bert,
    "distilgpt2": distilgpt2,
    "ViT-base": vit,
    "T5-small": t5,
    "Whisper-tiny": whisper,
}


def in_dtype(model, kwargs, dtype):
    def cast(value):
        return value.to(dtype) if isinstance(value, torch.Tensor) and value.is_floating_point() else value

    return model.to(dtype), {name: cast(value) for name, value in kwargs.items()}


def _noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def eager_outputs(model, kwargs):
    with torch.no_grad():
        return [tensor.numpy() for tensor in model(**kwargs).to_tuple()]
