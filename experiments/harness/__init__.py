"""What the experiments share: the cache, the records, the features and the protocol."""
