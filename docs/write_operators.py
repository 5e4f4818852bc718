"""Writes operators.md from the operators that the built library has."""

from collections import defaultdict
from pathlib import Path

import onnx.defs

from subito import _core

PAGE = Path(__file__).with_name("operators.md")

INTRODUCTION = """\
# Operators

<!-- Written by write_operators.py. Edit that, and run it again. -->

Subito runs the operators below, in opsets 7 to {newest}. "Versions" lists the opsets in which ONNX
defined or changed an operator. In a CUDA session all run on the GPU, except those marked "host".
Cast, TfIdfVectorizer and the classifiers use the host only to read or write strings, SVMClassifier
also for its probabilities, and the searches to choose each token. A model that needs any other
operator is refused at load, with a list of what is missing, unless it is a
[custom operator](custom-operators.md).
"""

CHOICES = """\
## Where the standard leaves a choice

| Case | Result |
|---|---|
| Integer overflow | It wraps. |
| An integer divided by zero, in Div or Mod | 0 |
| Cast of a float that the integer type cannot hold | It saturates to int64, then wraps. NaN is 0. |
| NaN in Min, Max, ReduceMin, ReduceMax, ArgMin or ArgMax | The NaN wins. |
| NaN in QuantizeLinear to int8 or uint8 | The lowest value. |
| NaN in TopK or Unique | It is larger than any number, and equal to other NaNs. |
| An index out of range in a gather or scatter | The run fails, and the session stays usable. |
| A repeated index in a scatter with no `reduction` | One of the updates wins. |
| Float16 and bfloat16 sums | They accumulate in float32. |
| Random operators | Each run differs. With `seed`, every session gives the same sequence of runs. |
| `SAME_*` that would need negative pads | As in ONNX Runtime; but MaxPool starts at 0. |
| Resize's output size for a scale | The floor of the float32 product, whatever the region. |
| A linear or cubic Resize of integers | It rounds to even and saturates. |
| MaxUnpool with `output_shape` | The indices count through that shape. |

Complex tensors are not supported.

## Where ONNX's text and ONNX Runtime differ

Real files are made against ONNX Runtime, so Subito follows it unless one of ONNX's node cases says
otherwise.

| Case | Result |
|---|---|
| A Loop with no condition input | It still ends when its body's condition is false. |
| A backward Slice that ends at the largest int32 or int64 | It runs to the first element. |
| A pool whose kernel passes its input by less than a stride | One window |
| A pool with `VALID` and `ceil_mode` | The last window may overhang the input. |
| A pool with `SAME_*` and dilations | It pads as if there were no dilation. |
| ConvTranspose with `SAME_*` and a kernel shorter than its stride | It ends with the last tap. |
| A Concat input that is empty along the axis | Its other sizes are ignored. |
| A Constant with the name of an initializer or an earlier Constant | The last Constant counts. |
| `unidirectional` attention with more new keys than queries | The last query sees every key. |

## Where Subito differs from ONNX Runtime 1.30

| Case | Subito |
|---|---|
| A tree ensemble | Leaves are summed in float64, and every target gets its base value. |
| A tree classifier of two classes | The label is always that of the higher score. |
| BeamSearch on a batch | Each prompt gets the result that it would get alone. |
| QMoE with `normalize_routing_weights` at 0 | The weights are not normalised, as in MoE. |
| DynamicQuantizeLSTM | Only the weights are quantised, not the activations. |
| MatMulNBits | Of `accuracy_level`, only 4 has an effect, and only on the CPU. |
| GroupQueryAttention with `seqlens_k` past `total_sequence_length` | An error, whatever the cache |

These features of `com.microsoft` are refused by name:
`do_rotary` in Attention, a quantised cache, or a sliding one with a bias, in
GroupQueryAttention, `is_packed_batching` in RotaryEmbedding, and prepacked weights in MatMulNBits.
So are these:

| Operator | Refused |
|---|---|
| QMoE | A `quant_type` other than `int`; experts that may be in CUTLASS's layout |
| MoE, QMoE | `use_sparse_mixer` |
| LinearAttention | `state_window` |
| CausalConvWithState | `state_window`, `dilation`, `channels_last`, and `ndim` above 1 |
| WhisperBeamSearch | `cross_qk`, `non_speech_probs`, `extra_decoding_ids` |
| DecoderMaskedMultiHeadAttention | `output_qk` |

A QMoE's experts are known to be in rows if it has `weights_prepacked=0`, or is float32, which
CUDA's QMoE does not take.
"""


def versions_by_operator() -> dict[tuple[str, str], list[int]]:
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].append(schema.since_version)
    return versions


def render() -> str:
    versions = versions_by_operator()
    tables = defaultdict(list)
    supported = set()
    for domain, name, on_host in _core.operators():
        supported.add((domain, name))
        listed = ", ".join(map(str, sorted(versions.get((domain, name), []))))
        tables[domain].append(f"| {name}{' (host)' if on_host else ''} | {listed} |\n")
    missing = sorted(name for domain, name in versions.keys() - supported if not domain)

    sections = [INTRODUCTION.format(newest=onnx.defs.onnx_opset_version())]
    sections.append(f"Missing from the default domain: {', '.join(missing) or 'nothing'}.\n")
    sections.append(CHOICES)
    for domain, rows in tables.items():
        title = f"`{domain}`" if domain else "The default domain"
        sections.append(f"## {title}\n\n| Operator | Versions |\n|---|---|\n{''.join(rows)}")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render())
