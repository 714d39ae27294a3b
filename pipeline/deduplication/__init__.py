"""input.deduplicate: keeps the first occurrence of each line in the corpus."""
