"""Exports a parser to ONNX, and checks the exported file against the original model."""

import statistics
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evaluator.export_images import PATTERN_SIZES, checked_photographs, int8_photographs, patterns
from human_parsers.loading import load
from human_parsers.models import onnx_export
from human_parsers.models.history import History
from human_parsers.models.hugging_face import HuggingFaceAdapter
from human_parsers.models.modules import TorchAdapter
from human_parsers.parser import Parser
from human_parsers.probe import first_window
from human_parsers.transforms.preprocessing import settings_table
from manifests.support.atomic import write_atomically
from manifests.support.console import note
from manifests.support.errors import InputError, advice, warn
from manifests.support.records import parse_overrides

LARGEST_FP32_ERROR = 0.01  # mean error of the logits, as a fraction of their standard deviation
LEAST_AGREEMENT = 97.0  # warn if the two models agree on a lower percentage of the pixels


class Exported(NamedTuple):
    """An exported ONNX file, with its accuracy and speed compared with the original model.

    Attributes:
        file: The path of the ONNX file.
        agreement: The percentage of pixels on which the file and the original model predict the
            same class.
        checked_on: A description of the images that were compared, such as `16 photographs`.
        milliseconds: The exported network's time for one image, without pre- or postprocessing.
        original_milliseconds: The original network's time for one image, in torch and fp32 on the
            same CPU.
    """

    file: Path
    agreement: float
    checked_on: str
    milliseconds: float
    original_milliseconds: float

    def __str__(self) -> str:
        megabytes = self.file.stat().st_size / 1e6
        return (
            f"{self.file} ({megabytes:,.1f} MB) agrees with the torch model on "
            f"{self.agreement:.2f}% of the pixels of {self.checked_on}.\n"
            f"On this CPU, its network takes {self.milliseconds:,.1f} ms for an image, and the "
            f"torch model's takes {self.original_milliseconds:,.1f} ms."
        )


def export(
    model: Any,
    *,
    out: str | Path,
    int8: bool = False,
    photos: str | Path | None = None,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    preprocessing: str | Path | Mapping[str, Any] | None = None,
    set: Iterable[str] | Mapping[str, Any] = (),
    overwrite: bool = False,
) -> Exported:
    """Export a torch model as one ONNX file that includes its preprocessing and class names.

    The file is checked against the original model. The keyword arguments match the flags of
    `evaluator export`.

    Args:
        model: Any torch model that `human_parsers.load` accepts.
        out: The `.onnx` file to write.
        int8: Quantise the weights to 8 bits, which makes the file smaller and faster on a CPU.
        photos: A folder of photographs to check the file on. Without it, generated test patterns
            are used. With `int8`, a convolutional network needs the photographs to calibrate the
            range of its activations. If the model was fine-tuned on photographs in this folder,
            the calibration uses only those.
        weights: The checkpoint to load into a factory's network or a module, as in `run`.
        weights_key: The state-dict key or prefix of the weights in the checkpoint.
        preprocessing: The model's preprocessing settings, as a TOML file or a dictionary.
        set: Overrides of single preprocessing settings, such as `{"size": 473}` or `["size=473"]`.
        overwrite: Replace `out` if it exists.

    Returns:
        The file's path, how closely its masks agree with the original model's, and the speed of
            both models.

    Raises:
        InputError: If the model cannot be exported, if the exported network's logits differ from
            the original's, or if `out` exists and `overwrite` is false.

    Examples:
        >>> print(evaluator.export("dinov2-small-ccp", out="parser.onnx"))
    """
    target = _checked_target(Path(out), overwrite)
    given = settings_table(preprocessing) | parse_overrides(set)
    loaded = load(
        model, weights=weights, weights_key=weights_key, preprocessing=given, device="cpu"
    )
    adapter = _exportable(loaded)
    needs_calibration = int8 and onnx_export.is_convolutional(adapter.network)
    if needs_calibration and photos is None:
        raise InputError(
            f"{adapter.title} is convolutional, so int8 needs some photographs to find the range "
            "of its activations. Give a folder of them with --photos."
        )
    spare: list[np.ndarray] = []
    if photos and needs_calibration:
        checked, spare = int8_photographs(Path(photos), History.of(adapter).fingerprints)
    else:
        checked = checked_photographs(Path(photos)) if photos else patterns()
    inputs = [_network_input(loaded, image) for image in checked]
    note(f"Exporting {adapter}.")
    with tempfile.TemporaryDirectory() as name, adapter.computing(), torch.no_grad():
        exact, draft = Path(name, "fp32.onnx"), Path(name, "model.onnx")
        expected = [adapter(batch) for batch in inputs[: len(PATTERN_SIZES)]]
        onnx_export.write_graph(adapter, inputs[0].contiguous(), exact)
        draft.write_bytes(onnx_export.with_card(exact, adapter))
        exported = load(draft, device="cpu")
        _check_logits(exported, inputs, expected)
        if int8:
            calibration = [_network_input(loaded, image) for image in spare]
            onnx_export.quantise(exact, draft, calibration if needs_calibration else None)
            draft.write_bytes(onnx_export.with_card(draft, adapter))
            exported = load(draft, device="cpu")
        agreement = _agreement(exported, loaded, checked)
        times = _milliseconds([exported, loaded], inputs)
        write_atomically(target, draft.read_bytes())
    if agreement < LEAST_AGREEMENT:
        warn(
            f"The masks of {target} differ widely from the original's. Score it before you use it."
        )
    on = (
        f"{len(checked)} photograph{'s' * (len(checked) > 1)}"
        if photos
        else "test patterns, which show no people"
    )
    return Exported(target, agreement, on, *times)


def _checked_target(out: Path, overwrite: bool) -> Path:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out must name a file that ends in .onnx, not {out}.")
    if out.exists() and not overwrite:
        replace = advice("pass --overwrite to replace it", "remove that file")
        raise InputError(f"{out} exists. Choose another --out, or {replace}.")
    return out


def _exportable(parser: Parser) -> TorchAdapter:
    adapter = parser.model
    if not isinstance(adapter, TorchAdapter):
        raise InputError("This model is an ONNX file already. Give the model that it came from.")
    if isinstance(adapter, HuggingFaceAdapter) and adapter.through_processor:
        raise InputError(
            f"The image processor of {adapter.title} does more than resize, and cannot be part of "
            "an ONNX file. Replace it with a plain resize: --set resize=stretch --set "
            "size=HEIGHT,WIDTH."
        )
    return adapter


def _network_input(parser: Parser, image: np.ndarray) -> Tensor:
    return first_window(parser, torch.from_numpy(image)[None])


def _check_logits(exported: Parser, inputs: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raise `InputError` if the exported network's logits differ from the original's.

    This happens, for example, when tracing has fixed a branch that depends on the input.
    """
    for batch, theirs in zip(inputs, expected, strict=False):
        ours = exported.model(batch, [theirs.shape[1]])
        error = (ours - theirs).abs().mean() if ours.shape == theirs.shape else torch.inf
        if not error <= LARGEST_FP32_ERROR * theirs.std():
            raise InputError(
                "The exported graph does not give the original's logits, so no file was written. "
                "The model may be random, or may branch on its input's values or size."
            )


def _agreement(first: Parser, second: Parser, images: Sequence[np.ndarray]) -> float:
    pairs = (
        [parser.predict([torch.from_numpy(image)[None]]).maps[0] for parser in (first, second)]
        for image in images
    )
    return 100 * statistics.fmean(float((ours == theirs).float().mean()) for ours, theirs in pairs)


def _milliseconds(parsers: Sequence[Parser], inputs: Sequence[Tensor]) -> list[float]:
    """Return each network's median time for one input, in milliseconds.

    The networks run alternately, so that a busy machine slows them equally.
    """
    spent: list[list[float]] = [[] for _ in parsers]
    for batch in inputs:
        for parser, times in zip(parsers, spent, strict=True):
            started = time.perf_counter()
            parser.model(batch)
            times.append(time.perf_counter() - started)
    return [1000 * statistics.median(times) for times in spent]
