"""`extractor.compare`, which may extract first, and what it shows."""
