"""The one reader: any supported input becomes Arrow batches with one schema."""
