"""Finding stored values: the manifest, the index files, and checked reads of shards."""
