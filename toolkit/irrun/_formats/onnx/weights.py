"""A model apart from its weights, which it names as external data. So it can be of any size."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from google.protobuf.message import EncodeError, Message
from onnx import ModelProto, TensorProto

from ..._graph.data_files import ArrayCache
from ..._support.errors import IrrunError
from .tensors import set_external
from .walk import tensors_in

M = TypeVar("M", bound=Message)

_DIGESTS = ArrayCache[str]()


@dataclass(frozen=True)
class Apart:
    """`weights` has the bytes of the model's external tensors, by their locations. Each has a location of its own."""

    model: ModelProto
    weights: dict[str, np.ndarray]

    def serialized(self, locate: Callable[[np.ndarray], str | tuple[str, int]]) -> bytes:
        """The model's file. `locate` takes each weight's bytes, and gives its file's name, or that and an offset."""
        model = copy_of(self.model)
        for tensor in tensors_in(model):
            if (data := self.bytes_of(tensor)) is not None:
                place = locate(data)
                name, offset = (place, 0) if isinstance(place, str) else place
                set_external(tensor, location=name, offset=offset, length=data.nbytes)
        return serialized(model)

    def bytes_of(self, tensor: TensorProto) -> np.ndarray | None:
        """None if the tensor holds them itself, or is missing."""
        return self.weights.get(tensor.external_data[0].value) if tensor.external_data else None


def by_content(data: np.ndarray) -> str:
    """A name for the bytes that is the same in every process."""
    return _DIGESTS.get(data, lambda: hashlib.sha256(data.data).hexdigest())


def copy_of(message: M) -> M:
    """`copy.deepcopy` would serialize it, which fails past 2 GiB."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def serialized(model: ModelProto) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except EncodeError as error:
        raise IrrunError("Even without its large tensors, the model is past protobuf's limit of 2 GiB.") from error
