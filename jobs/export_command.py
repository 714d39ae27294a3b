"""The `export` command."""

import logging
from dataclasses import asdict
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from skipstream.errors import InputError, escape_control_characters, require_extra
from skipstream.jobs.model_options import POSITIVE_INT, model_argument, popularity_weight_option
from skipstream.jobs.terminal import json_option, print_json

if TYPE_CHECKING:
    from skipstream.exports.top_k import SearchFunction

log = logging.getLogger(__name__)


@click.command("export")
@model_argument
@click.option(
    "--format",
    required=True,
    type=click.Choice(
        ["word2vec", "word2vec-binary", "npy", "projector", "spark-ml", "delta", "neighbors"]
    ),
)
@click.option(
    "--to",
    required=True,
    metavar="PATH",
    help="A file for the word2vec formats and neighbors, else a directory.",
)
@click.option("--contexts", is_flag=True, help="Write context vectors instead of word vectors.")
@click.option("--unit-length", is_flag=True, help="Scale each vector to length 1.")
@click.option("--limit", type=POSITIVE_INT, help="Write only this many of the most frequent words.")
@click.option(
    "-n",
    "--top",
    "topn",
    type=POSITIVE_INT,
    help="For neighbors: the number per word.  [default: 10]",
)
@click.option(
    "--score",
    type=click.Choice(["cosine", "recommend"]),
    help="For neighbors: rank as `similar` or as `recommend` does.  [default: cosine]",
)
@popularity_weight_option
@click.option(
    "--backend",
    type=click.Choice(["auto", "cpu", "xla"]),
    default="auto",
    help="For neighbors: search with NumPy or with JAX.  [default: JAX if it has an accelerator]",
)
@json_option
def run_export(model_path: str, backend: str, as_json: bool, **options: Any) -> None:
    """Write the vectors in another tool's format, or each word's neighbors."""
    from skipstream.exports import export

    is_neighbors = options["format"] == "neighbors"
    search = _choose_device_search(backend) if is_neighbors else None
    result = export(model_path, search=search, **options)
    if as_json:
        print_json({"status": "ok", **asdict(result)})
    else:
        content = (
            f"the neighbors of {result.words:,} words"
            if is_neighbors
            else f"{result.words:,} x {result.dim}"
        )
        message = f"wrote {content} to {' and '.join(result.files)}"
        if result.untrained_words:
            message += f"; omitted {result.untrained_words:,} untrained words"
        click.echo(escape_control_characters(message))


def _choose_device_search(backend: str) -> SearchFunction | None:
    """Return the search on a JAX device, or None for the default search in NumPy."""
    has_plugin = find_spec("jax_plugins") or find_spec("libtpu")
    if backend == "cpu" or (backend == "auto" and not has_plugin):
        return None
    require_extra("train", "jax", "numba")
    from skipstream.trainer.xla.devices import get_default_platform
    from skipstream.trainer.xla.top_k import search_on_device

    try:
        platform = get_default_platform()
    except InputError as error:
        raise InputError(
            f"JAX cannot use this machine's accelerator ({error.__context__}); "
            "fix its driver, or pass --backend cpu"
        ) from error
    if backend == "auto" and platform == "cpu":
        return None
    log.info("searching on JAX's %s device", platform)
    return search_on_device
