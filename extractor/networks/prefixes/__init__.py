"""The parts of `PrefixCache`: the tree of prefixes, and two ways to run a transformer on only its new nodes."""
