"""Real architectures at small sizes, in training mode, each with the keyword arguments of a training step."""

import torch
import transformers as hf
from torch import nn

_TEXT = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def _images(size=32):
    return {"pixel_values": noise(4, 3, size, size), "labels": torch.tensor([0, 1, 1, 0])}


def _tokens():
    ids = torch.randint(1, 64, (2, 8), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def resnet(dropout):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    return hf.ResNetForImageClassification(hf.ResNetConfig(layer_type="basic", **sizes)), _images()


def mobilenet(dropout):
    config = hf.MobileNetV2Config(depth_multiplier=0.1, expand_ratio=2, classifier_dropout_prob=dropout)
    return hf.MobileNetV2ForImageClassification(config), _images(64)


def vit(dropout):
    config = hf.ViTConfig(**_TEXT, image_size=32, patch_size=8, hidden_dropout_prob=dropout)
    return hf.ViTForImageClassification(config), _images()


def bert(dropout):
    config = hf.BertConfig(**_TEXT, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
    return hf.BertForMaskedLM(config), _tokens()


def gpt2(dropout):
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    config = hf.GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0, **rates)
    return hf.GPT2LMHeadModel(config), {**_tokens(), "use_cache": False}


def llama(dropout):
    config = hf.LlamaConfig(**_TEXT, num_key_value_heads=2, attention_dropout=dropout)
    return hf.LlamaForCausalLM(config), _tokens()


def t5(dropout):
    sizes = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    config = hf.T5Config(**sizes, dropout_rate=dropout, decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config), {**_tokens(), "use_cache": False}


class Tagger(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.embedding, self.head = nn.Embedding(64, 8, padding_idx=0), nn.Linear(8, 64)
        self.lstm, self.gru = nn.LSTM(8, 8, 2, batch_first=True, dropout=dropout), nn.GRU(8, 8, batch_first=True)

    def forward(self, input_ids, attention_mask, labels):
        hidden = self.gru(self.lstm(self.embedding(input_ids * attention_mask))[0])[0]
        return nn.functional.cross_entropy(self.head(hidden).transpose(1, 2), labels, label_smoothing=0.1)


def lstm(dropout):
    return Tagger(dropout), _tokens()


MODELS = {each.__name__: each for each in (resnet, mobilenet, vit, bert, gpt2, llama, t5, lstm)}


def made(name, dropout=0.0):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, kwargs = MODELS[name](dropout)
    return model.train(), kwargs
