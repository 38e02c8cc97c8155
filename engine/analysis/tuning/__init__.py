"""`engine tune`: a better task from a few known labels."""
