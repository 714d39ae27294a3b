# A web crawl of many billions of words.
input:
  deduplicate: true
  max_bad_records: 1000
vocab:
  min_count: 50
  max_size: 5000000
pairs:
  layout: compact
train:
  dim: 300
  epochs: 1
