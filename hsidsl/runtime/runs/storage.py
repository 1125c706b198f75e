"""One file of a run: safetensors whose header holds a JSON record and a checksum of both."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from hsidsl import __version__
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import write_atomically
from hsidsl.runtime.runs.migrations import FORMAT, Contents, migrate

Json = dict[str, Any]


class Damaged(UserError):
    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(f"{path} is damaged ({reason})")

    def __reduce__(self) -> tuple:
        return UserError, self.args


def save(path: Path, tensors: dict[str, Tensor], record: Json) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    tensors = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    text = json.dumps(record)
    header = {"format": str(FORMAT), "hsidsl": __version__, "record": text, "sha256": _sum(tensors, text)}
    write_atomically(path, safetensors.torch.save(tensors, header))


def read(path: Path) -> tuple[dict[str, Tensor], Json]:
    """In the current format, whichever it was written in. The file is left as it is."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if int(header["format"]) > FORMAT:
                raise UserError(
                    f"{path} has run format {header['format']}, written by hsidsl {header.get('hsidsl')}; "
                    f"this is hsidsl {__version__}, which reads formats up to {FORMAT}. Upgrade hsidsl."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _sum(tensors, header["record"]) != header["sha256"]:
            raise Damaged(path, "its checksum is wrong")
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise Damaged(path, "it is cut short, or its header is unreadable") from error
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    contents = Contents(tensors, json.loads(header["record"]))
    migrate(contents, int(header["format"]))
    return contents.tensors, contents.record


def checksum(path: Path) -> str:
    """Identifies a file that `read` has accepted. Migrations leave it alone."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return file.metadata()["sha256"]
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def completed(
    weights: dict[str, Tensor], unstored: Sequence[str], new: Callable[[], Mapping[str, Tensor]]
) -> dict[str, Tensor]:
    """A model's state_dict, with a `new` model's tensors for the parts that its format did not store."""
    if not (weights and unstored):
        return weights
    return weights | {name: t for name, t in new().items() if name.partition(".")[0] in unstored}


def _sum(tensors: dict[str, Tensor], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
