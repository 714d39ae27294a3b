"""Measure what input.deduplicate gains and costs.

    python benchmarks/deduplication.py quality ARTICLES EVALUATION
    python benchmarks/deduplication.py copy ARTICLES CORPUS [--copies N] [--words-per-line N]
    python benchmarks/deduplication.py cost CORPUS...

ARTICLES is a directory of gzipped JSON Lines files with a `text` field.

quality  Scores models of the clean articles, and of a polluted copy without and with deduplication.
copy     Writes a larger corpus. Each line starts with its copy's number, so that deduplication
         removes almost nothing, which is its most expensive case.
cost     Times `tokenize` without and with deduplication. Spark's start-up is not timed.
"""

import argparse
import gzip
import json
import random
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from itertools import batched
from pathlib import Path

from measuring import compute_scores, print_row

import skipstream
from skipstream.pipeline.spark.session import open_spark_session

SITE_COUNT = 20
BOILERPLATE_LINES_PER_SITE = 30
WORDS_PER_BOILERPLATE_LINE = 12
BOILERPLATE_VOCAB_SIZE = 10_000
MIRRORED_PAGE_FRACTION = 0.02
MIRROR_COUNT = 25


def read_pages(path: Path) -> list[str]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def write_pages(path: Path, pages: Iterable[str]) -> None:
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as file:
        file.writelines(json.dumps({"text": page}, ensure_ascii=False) + "\n" for page in pages)


def write_polluted_corpus(articles: Path, directory: Path) -> None:
    """Wrap each page in the menus of a random site, and add mirrors of some pages."""
    rng, paths = random.Random(0), sorted(articles.iterdir())
    pages = [page for path in paths for page in read_pages(path)]
    counts = Counter(word for page in pages[::10] for word in re.findall(r"\b[a-z]{3,}\b", page))
    words = [word for word, _ in counts.most_common(BOILERPLATE_VOCAB_SIZE)]
    sites = [
        [
            " | ".join(rng.sample(words, WORDS_PER_BOILERPLATE_LINE))
            for _ in range(BOILERPLATE_LINES_PER_SITE)
        ]
        for _ in range(SITE_COUNT)
    ]
    mirrored_pages = rng.sample(pages, round(MIRRORED_PAGE_FRACTION * len(pages)))
    for page in mirrored_pages * MIRROR_COUNT:
        pages.insert(rng.randrange(len(pages)), page)

    def add_boilerplate(page: str) -> str:
        lines = rng.choice(sites)
        return "\n".join([*lines[: len(lines) // 2], page, *lines[len(lines) // 2 :]])

    directory.mkdir()
    for index, batch in enumerate(batched(pages, len(pages) // len(paths) + 1, strict=False)):
        write_pages(directory / f"{index:04d}.jsonl.gz", map(add_boilerplate, batch))


def measure_quality(arguments: argparse.Namespace, directory: Path) -> None:
    polluted = directory / "polluted"
    write_polluted_corpus(arguments.articles, polluted)
    print_row("corpus", "words", "duplicate lines", "scores")
    for label, corpus, deduplicate in [
        ("clean", arguments.articles, False),
        ("polluted", polluted, False),
        ("polluted, deduplicated", polluted, True),
    ]:
        settings, output = {"input.deduplicate": deduplicate}, directory / "output"
        summary = skipstream.run(corpus, output, settings=settings)
        counters = summary.stages["tokenize"].counters
        scores = compute_scores(skipstream.Embeddings.load(output), arguments.evaluation)
        print_row(
            label,
            f"{counters['words']:,}",
            f"{counters.get('duplicate_lines', 0):,}",
            ", ".join(f"{name} {score:.3f}" for name, score in scores.items()),
        )


def write_copies(arguments: argparse.Namespace, directory: Path) -> None:
    arguments.corpus.mkdir()
    for path in sorted(arguments.articles.iterdir()):
        pages = [page.splitlines() for page in read_pages(path)]
        if length := arguments.words_per_line:
            word_lists = (" ".join(lines).split() for lines in pages)
            pages = [
                list(map(" ".join, batched(words, length, strict=False))) for words in word_lists
            ]
        for copy in range(arguments.copies):
            texts = ("\n".join(f"{copy} {line}" for line in lines if line) for lines in pages)
            write_pages(arguments.corpus / f"{copy:03d}-{path.name}", texts)


def measure_cost(arguments: argparse.Namespace, directory: Path) -> None:
    print_row("corpus", "words", "duplicate lines", "tokenize", "deduplicated", "ratio")
    with open_spark_session() as spark:

        def time_tokenize(corpus: object, deduplicate: bool) -> tuple[float, dict[str, int]]:
            with tempfile.TemporaryDirectory(dir=directory) as output:
                settings, start_time = {"input.deduplicate": deduplicate}, time.perf_counter()
                summary = skipstream.tokenize(corpus, output, settings=settings, spark=spark)
                return time.perf_counter() - start_time, summary.stages["tokenize"].counters

        # Starts the Python workers.
        time_tokenize(sorted(arguments.corpora[-1].iterdir())[:2], deduplicate=True)
        for corpus in arguments.corpora:
            plain_seconds, plain_counters = time_tokenize(corpus, deduplicate=False)
            seconds, counters = time_tokenize(corpus, deduplicate=True)
            print_row(
                corpus.name,
                f"{plain_counters['words']:,}",
                f"{counters['duplicate_lines']:,}",
                f"{plain_seconds:.2f} s",
                f"{seconds:.2f} s",
                f"{seconds / plain_seconds:.2f}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    quality, copy, cost = map(commands.add_parser, ["quality", "copy", "cost"])
    quality.add_argument("articles", type=Path)
    quality.add_argument("evaluation", type=Path)
    quality.set_defaults(function=measure_quality)
    copy.add_argument("articles", type=Path)
    copy.add_argument("corpus", type=Path)
    copy.add_argument("--copies", type=int, default=1)
    copy.add_argument("--words-per-line", type=int)
    copy.set_defaults(function=write_copies)
    cost.add_argument("corpora", type=Path, nargs="+")
    cost.set_defaults(function=measure_cost)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        arguments.function(arguments, Path(directory))


if __name__ == "__main__":
    main()
