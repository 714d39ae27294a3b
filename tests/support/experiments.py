"""Helpers for the tests of sweeps."""


def write_topic_similarity_file(path):
    """Write word pairs of the corpus of `write_corpus`, and return `path`."""
    path.write_text(
        "".join(f"aword{i}\taword{i + 1}\t{i + 50}\naword{i}\tbword{i}\t{i}\n" for i in range(20))
    )
    return path
