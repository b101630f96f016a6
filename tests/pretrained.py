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
    return model, {"pixel_values": torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))}


def bert():
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return transformers.AutoModel.from_pretrained(name), tokenizer(SENTENCES, padding=True, return_tensors="pt")


def distilgpt2():
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    # torch.export cannot return the cache object.
    return transformers.AutoModelForCausalLM.from_pretrained(name), {**tokens, "use_cache": False}


def eager_outputs(model, kwargs):
    with torch.no_grad():
        return [tensor.numpy() for tensor in model(**kwargs).to_tuple()]
