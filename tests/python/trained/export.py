"""Exports ResNet-50, Whisper and DistilGPT2 from PyTorch, the decoders with a key/value cache.

A decoder takes `input_ids`, what else it needs, and `past.0` onwards, which are empty at first. It
gives `logits` and `present.0` onwards.
"""

import torch
import transformers

WHISPER = "openai/whisper-tiny"


class Decoder(torch.nn.Module):
    def __init__(self, model, context_count, call):
        super().__init__()
        self.model, self.context_count, self.call = model, context_count, call

    def forward(self, input_ids, *rest):
        context, past = rest[: self.context_count], rest[self.context_count :]
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.call(self.model, input_ids, cache, *context)
        return logits, *(half for layer in cache.layers for half in (layer.keys, layer.values))


def save(module, inputs, outputs, axes, target):
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    with torch.no_grad():
        arguments = tuple(inputs.values())
        torch.onnx.export(module.eval(), arguments, target, **names, opset_version=17, dynamo=False)


def save_decoder(model, call, context, layers, heads, target):
    """The example has 3 new tokens after 2 old ones. Axis 1 of the context may vary."""
    past = {f"past.{i}": torch.zeros(2, heads, 2, 64) for i in range(2 * layers)}
    inputs = {"input_ids": torch.ones(2, 3, dtype=torch.int64), **context, **past}
    axes = {name: {0: "batch", 1: f"{name}_length"} for name in ["input_ids", *context]}
    axes |= {name: {0: "batch", 2: "past_length"} for name in past}
    outputs = ["logits", *(name.replace("past", "present") for name in past)]
    save(Decoder(model, len(context), call), inputs, outputs, axes, target)


def distilgpt2(target):
    def call(model, input_ids, cache, mask):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        return model(input_ids, cache, attention_mask=mask, position_ids=positions).logits

    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    context = {"attention_mask": torch.ones(2, 5, dtype=torch.int64)}
    save_decoder(model, call, context, model.config.n_layer, model.config.n_head, target)


def resnet50(target):
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    save(
        model, {"pixels": torch.zeros(1, 3, 224, 224)}, ["logits"], {"pixels": {0: "batch"}}, target
    )


def whisper_encoder(target):
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    features = {"features": torch.zeros(1, 80, 3000)}
    save(encoder, features, ["states"], {"features": {0: "batch"}}, target)


def whisper_decoder(target):
    def call(model, input_ids, cache, states):
        both = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
        decoded = model.model.decoder(input_ids, encoder_hidden_states=states, past_key_values=both)
        return model.proj_out(decoded.last_hidden_state)

    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
    save_decoder(model, call, {"states": torch.zeros(2, 7, 384)}, layers, heads, target)
