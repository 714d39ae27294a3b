"""word2vec for web-scale corpora. Public names are imported lazily to keep start-up fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from skipstream.errors import SkipstreamError

if TYPE_CHECKING:
    from skipstream.api import pairs, phrases, prepare, rollback, run, sweep, tokenize, train, vocab
    from skipstream.reader.embeddings import Embeddings

__all__ = [
    "Embeddings",
    "SkipstreamError",
    "pairs",
    "phrases",
    "prepare",
    "rollback",
    "run",
    "sweep",
    "tokenize",
    "train",
    "vocab",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'skipstream' has no attribute {name!r}")
    module_name = "reader.embeddings" if name == "Embeddings" else "api"
    return getattr(import_module(f"skipstream.{module_name}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
