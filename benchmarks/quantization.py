"""`rank_precision(quantized=)` on MiniLM and ResNet-50, beside ONNX Runtime's `qdq_loss_debug`.

For each scheme: where a spoiled layer ranks, and what the real quantizer and runtime make of `keep`.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

MODELS = ("MiniLM", "ResNet-50")
SCHEMES = ("dynamic", "qdq", "qdq per channel", "qoperator", "4-bit", "float16", "PT2E")
FACTOR = 8
GAIN = 6  # The target is so many dB above what the quantizer gives by itself: half the error.

RANKS = "Model", "Scheme", "Spoiled", "Rank", "Cause", "Seconds", "The peer's rank", "Its seconds"
KEEPS = "Model", "Scheme", "dB before", "Target", "Kept", "dB after", "Seconds"


def timed(run: Callable[[], Any]) -> tuple[Any, str]:
    start = time.perf_counter()
    return run(), f"{time.perf_counter() - start:.1f}"


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def loss_debug(paths: list[Path], feed: dict[str, Any]) -> dict[str, dict[str, float]]:
    """The peer's three lists, by the steps of its own example: for each tensor, an SNR."""
    import onnxruntime
    from onnxruntime.quantization import qdq_loss_debug as peer

    settings, seen = onnxruntime.SessionOptions(), []
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    for path in paths:
        peer.modify_model_output_intermediate_tensors(path, f"{path}.all.onnx")
        seen.append(peer.collect_activations(f"{path}.all.onnx", iter([feed]), settings))
    errors = peer.compute_activation_error(peer.create_activation_matching(seen[1], seen[0]))
    lists = {
        key: {name: each[key] for name, each in errors.items() if key in each} for key in ("qdq_err", "xmodel_err")
    }
    return lists | {"weights": peer.compute_weight_error(peer.create_weight_matching(*map(str, paths)))}


def peer_cells(case: Any, paths: list[Path], layer: str, fault: str) -> list[str]:
    """Its best place for the spoiled tensor, in whichever list that is. It takes only QDQ."""
    if not case.scheme.startswith("qdq"):
        return ["", ""]
    try:
        lists, seconds = timed(partial(loss_debug, paths, case.args))
    except Exception as error:  # That is a result too.
        return [f"raises {type(error).__name__}", ""]
    tensors = case.tensors(layer, fault)
    places = [
        (place, key)
        for key, snrs in lists.items()
        for place, name in enumerate(sorted(snrs, key=snrs.__getitem__), 1)
        if name in tensors
    ]
    return ["{} in `{}`".format(*min(places)) if places else "not listed", seconds]


def rank_cells(case: Any, spoiled: Any, layer: str, fault: str) -> list[object]:
    """Both tools start from the files."""
    import onnx

    import irrun

    with tempfile.TemporaryDirectory() as folder:
        sources = [case.source, spoiled]
        if case.scheme != "PT2E":
            sources = [Path(folder, "float.onnx"), Path(folder, "quantized.onnx")]
            onnx.save(case.source, sources[0])
            onnx.save(spoiled, sources[1])
        ranking, seconds = timed(partial(irrun.rank_precision, sources[0], case.args, quantized=sources[1]))
        place = ranking.table["name"].tolist().index(layer)
        return [place + 1, ranking.table["cause"][place], seconds, *peer_cells(case, sources, layer, fault)]


def keep_cells(case: Any, quantized: Any) -> list[object]:
    import irrun
    import spoiling

    ranking, before = irrun.rank_precision(case.source, case.args, quantized=quantized), case.snr(quantized)
    target = round(before + GAIN)
    (kept, again), seconds = timed(partial(spoiling.keep, case, ranking, target))
    return [f"{before:.1f}", target, f"{len(kept)} of {len(ranking.table)}", f"{case.snr(again()):.1f}", seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--schemes", nargs="*", choices=SCHEMES, default=SCHEMES)
    parser.add_argument("--layers", type=int, default=1, help="how many to spoil, one by one; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="chooses those layers; default: %(default)s")
    parser.add_argument("--no-keep", action="store_true", help="only rank")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the exported and quantized ONNX files")
    parser.add_argument("--threads", type=int, default=1, help="for both alike; default: %(default)s")
    options = parser.parse_args()
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(options.threads)))
    import spoiling

    print(row(*RANKS), row(*["---"] * len(RANKS)), sep="\n")
    keeps, chance = [row(*KEEPS), row(*["---"] * len(KEEPS))], random.Random(options.seed)
    for name in options.models:
        for scheme in options.schemes:
            case = spoiling.pretrained_case(name, scheme, options.cache)
            quantized = case.quantized()
            for fault in case.faults:
                for layer in chance.sample(case.layers, min(options.layers, len(case.layers))):
                    cells = rank_cells(case, case.spoiled(quantized, layer, fault, FACTOR), layer, fault)
                    print(row(name, scheme, f"{fault} of `{layer}`", *cells), flush=True)
            if not options.no_keep:
                keeps.append(row(name, scheme, *keep_cells(case, quantized)))
                print(keeps[-1], file=sys.stderr)
    print("", *keeps, sep="\n")


if __name__ == "__main__":
    main()
