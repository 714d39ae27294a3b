"""The Spark stages: tokenize, phrases, vocab and pairs."""
