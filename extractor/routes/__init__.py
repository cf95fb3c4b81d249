"""A file for each method of `extract`. None of them sees the target."""
