"""Whether `compare` can be trusted on pretrained models.

    python benchmarks/verdicts.py healthy    # No false alarm, by model, backend and dtype.
    python benchmarks/verdicts.py planted    # The first blame is the planted op.
    python benchmarks/verdicts.py smallest   # The smallest fault that is still caught.
    python benchmarks/verdicts.py peer       # Time beside torch.onnx.verification.verify_onnx_program.

Words after the first keep only the rows that hold them all, as in `healthy BERT-base engine`.
"""

import sys
import time
from pathlib import Path

import torch
import transformers

import irrun

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import pretrained
import subtle

HEALTHY = [
    *((model, backend, "float32") for model in pretrained.MODELS for backend in ("engine", "onnxruntime")),
    *(
        (model, backend, dtype)
        for model in ("BERT-base", "distilgpt2")
        for dtype in ("float16", "bfloat16")
        for backend in ("engine", "inductor")
    ),
]

# By model: a kind of op, which of them, what is wrong with it, and the fault.
PLANTED = {
    "ResNet-50": [
        ("conv2d", 20, "0.2% scale", subtle.scaled, {}),
        ("conv2d", 2, "pad off by one", subtle.shifted_pad, {}),
        ("conv2d", 0, "edge for zero padding", subtle.edge_pad, {}),
        ("conv2d", 40, "TF32 operands", subtle.tf32_operands, {}),
        ("batch_norm", 12, "epsilon 1e-3 for 1e-5", subtle.batch_norm_epsilon, {"eps": 1e-3}),
        ("relu", 30, "one element off by 0.01 deviations", subtle.one_bad_element, {}),
        ("relu", 7, "slope 0.001 below zero", subtle.leaking, {}),
        ("add_", 9, "rounds toward zero, 14 bits", subtle.truncated, {"bits": 14}),
        ("linear", 0, "f16 accumulation", subtle.half_accumulation, {}),
    ],
    "BERT-base": [
        ("gelu", 6, "tanh for erf", subtle.tanh_gelu, {}),
        ("layer_norm", 0, "epsilon 1e-5 for 1e-12", subtle.layer_norm_epsilon, {"eps": 1e-5}),
        ("layer_norm", 13, "epsilon 1e-5 for 1e-12", subtle.layer_norm_epsilon, {"eps": 1e-5}),
        ("layer_norm", 20, "unbiased variance", subtle.unbiased_variance, {}),
        ("linear", 31, "f16 accumulation", subtle.half_accumulation, {}),
        ("scaled_dot_product_attention", 4, "scale off by 0.2%", subtle.attention_scale, {}),
        ("linear", 50, "one element off by 0.01 deviations", subtle.one_bad_element, {}),
    ],
    "distilgpt2": [
        ("tanh", 3, "Padé approximant", subtle.coarse_tanh, {}),
        ("addmm", 10, "TF32 operands", subtle.tf32_operands, {}),
        ("layer_norm", 1, "epsilon 1e-6 for 1e-5", subtle.layer_norm_epsilon, {"eps": 1e-6}),
        ("pow", 2, "0.2% scale", subtle.scaled, {}),
        ("linear", 0, "one element off by 0.01 deviations", subtle.one_bad_element, {}),
    ],
    "ViT-base": [
        ("gelu", 11, "tanh for erf", subtle.tanh_gelu, {}),
        ("layer_norm", 0, "epsilon 1e-5 for 1e-12", subtle.layer_norm_epsilon, {"eps": 1e-5}),
        ("conv2d", 0, "0.2% scale", subtle.scaled, {}),
        ("scaled_dot_product_attention", 9, "TF32 operands", subtle.tf32_operands, {}),
    ],
    "T5-small": [
        ("mean", 5, "f16 accumulation", subtle.half_mean, {}),
        ("rsqrt", 14, "rounds toward zero, 12 bits", subtle.truncated, {"bits": 12}),
        ("linear", 44, "0.2% scale", subtle.scaled, {}),
        ("relu", 8, "slope 0.001 below zero", subtle.leaking, {}),
        ("embedding", 1, "one element off by 0.01 deviations", subtle.one_bad_element, {}),
    ],
    "Whisper-tiny": [
        ("conv1d", 1, "pad off by one", subtle.shifted_pad, {}),
        ("gelu", 0, "tanh for erf", subtle.tanh_gelu, {}),
        ("layer_norm", 9, "epsilon 1e-6 for 1e-5", subtle.layer_norm_epsilon, {"eps": 1e-6}),
        ("linear", 12, "f16 accumulation", subtle.half_accumulation, {}),
    ],
}


def loaded(name, dtype="float32"):
    model, kwargs = pretrained.in_dtype(*pretrained.MODELS[name](), getattr(torch, dtype))
    return irrun.load(model, (), kwargs=kwargs)


def nth(program, kind, index):
    return [node for node in program.nodes if node.op.split(".")[1] == kind][index]


def timed(function, *args, **options):
    started = time.perf_counter()
    return function(*args, **options), time.perf_counter() - started


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def is_wanted(*cells):
    return all(word in cells for word in sys.argv[2:])


def healthy():
    header("Model", "On", "dtype", "Ops judged", "Alarms", "Largest isolated", "Largest accumulated", "Seconds")
    right = True
    for name, backend, dtype in HEALTHY:
        if is_wanted(name, backend, dtype):
            found, seconds = timed(irrun.compare, loaded(name, dtype), backend=None if backend == "engine" else backend)
            table = found.table
            alarms = int(table["verdict"].isin(["at fault", "wrong shape", "wrong dtype"]).sum())
            errors = (f"{table[column].max():.0e}" for column in ("relative", "accumulated_relative"))
            row(name, backend, dtype, table["error"].count(), alarms, *errors, f"{seconds:.0f}")
            if not found.ok:
                print(found.summary, file=sys.stderr)
            right &= found.ok
    return right


def planted():
    header("Model", "Op", "Fault", "Its error", "Blamed", "Others at fault", "Outputs alone")
    right = True
    for name, faults in PLANTED.items():
        faults = [each for each in faults if is_wanted(name, each[0])]
        program = loaded(name) if faults else None
        for kind, index, text, fault, options in faults:
            node = nth(program, kind, index)
            found = irrun.compare(program, backend=subtle.at(node.name, fault, **options))
            table = found.table.set_index("name")
            others = int((table["verdict"].drop(node.name) == "at fault").sum())
            blamed = found.first_mismatch.name if found.first_mismatch else "nothing"
            row(name, node.name, text, f"{table['relative'][node.name]:.0e}", blamed, others, found.outcome.stage)
            right &= blamed == node.name
    return right


def smallest():
    header("Fault in BERT-base", "Smallest caught", "Largest missed")
    program = loaded("BERT-base")
    for text, kind, fault, sizes in [
        ("Scale of a linear", "linear", subtle.scaled, (1e-5, 5e-6, 3e-6, 2e-6, 1e-6)),
        ("Scale of a GELU", "gelu", subtle.scaled, (3e-5, 2e-5, 1e-5, 5e-6)),
        ("One element of a linear, in deviations", "linear", subtle.one_bad_element, (1e-4, 5e-5, 2e-5, 1e-5, 5e-6)),
    ]:
        node, caught, missed = nth(program, kind, 6), "", ""
        for size in sizes:
            backend = subtle.at(node.name, fault, by=size + (fault is subtle.scaled))
            if irrun.compare(program, backend=backend).first_mismatch is not node:
                missed = f"{size:.0e}"
                break
            caught = f"{size:.0e}"
        row(text, caught, missed)
    return True


def peer():
    from torch.onnx.verification import verify_onnx_program

    model, kwargs = pretrained.resnet()
    exported, exporting = timed(torch.onnx.export, model, (), kwargs=kwargs, dynamo=True, verbose=False)
    header("Tool", "Starts from", "Values", "Alarms", "Seconds")
    right = True
    for start, source, reference in [("the export", exported.model_proto, model), ("the module", model, None)]:
        found, seconds = timed(irrun.compare, source, (), kwargs=kwargs, backend="onnxruntime", reference=reference)
        row("`irrun.compare`", start, found.table["error"].count(), int(not found.ok), f"{seconds:.1f}")
        right &= found.ok
    infos, seconds = timed(verify_onnx_program, exported, compare_intermediates=True)
    warned = sum(info.max_abs_diff > 0.01 or info.max_rel_diff > 0.1 for info in infos)  # Its own thresholds.
    row("`verify_onnx_program`", "the export", len(infos), warned, f"{seconds:.1f}")
    row("`verify_onnx_program`", "the module", len(infos), warned, f"{seconds + exporting:.1f}")
    return right


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parts = {each.__name__: each for each in (healthy, planted, smallest, peer)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    sys.exit(not parts[sys.argv[1]]())
