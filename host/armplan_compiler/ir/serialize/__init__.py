"""armplan's own model file: a simplified graph, for any board.

container.py has the file's layout, encode.py says how a graph is written in it, and stored_names.py has the names.
A file has the lowest version that can express its model, so that an older armplan opens all that it could run.
"""

from pathlib import Path

from ...errors import ArmplanError, InternalError, LimitError, ModelError, UsageError
from ..graph import Graph
from .container import IDENTIFIER, has_valid_checksum, pack, unpack, version_of
from .decode import decode
from .encode import encode

VERSION = 2
"""The newest. It must rise whenever a stored field changes its meaning, or a release adds one."""


def is_model_file(content: bytes) -> bool:
    return content[4:8] == IDENTIFIER


def write_model(graph: Graph, path: Path) -> None:
    """Until the whole file is written, one already there stays as it is."""
    unfinished = path.with_name(f".{path.name}.part")
    try:
        unfinished.write_bytes(pack(encode(graph)))
        unfinished.replace(path)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another path.") from None


def read_model(content: bytes, path: Path) -> Graph:
    """Anyone can compute a checksum, so nothing behind it is trusted."""
    if not has_valid_checksum(content):
        raise ModelError(f"{path} is cut short or damaged. Copy it again, or quantize the float model again.")
    try:
        if 1 <= (version := version_of(content)) <= VERSION:
            return decode(unpack(content))
    except (LimitError, MemoryError):
        raise
    except ArmplanError as error:
        raise ModelError(
            f"{path} is not a model that this armplan wrote: {str(error).rstrip('.')}. Quantize the float model again."
        ) from None
    except Exception as error:
        raise InternalError(f"reading {path}", error) from error
    raise ModelError(
        f"{path} has format version {version}, and this armplan reads versions 1 to {VERSION}. "
        "Quantize the float model again, or use the armplan that wrote the file."
    )
