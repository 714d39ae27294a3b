# Sessions or baskets that are already grouped: a Parquet or JSON column of arrays of item ids.
# For a log with one row per event, set input.format=events instead, which chooses these values
# from the size of the log. See docs/guides/recommendations.md.
input:
  column: items
pairs:
  # Subsampling lowers the recommendation scores of the most popular items.
  subsample: 0
train:
  dim: 64
  # Suits about 30 events per item. With 120 or more, 5 epochs are enough.
  epochs: 20
  # The default for text overfits a small log.
  rate: 0.025
  # `recommend` is less accurate with exponents near 0.
  negative_exponent: 0.4
