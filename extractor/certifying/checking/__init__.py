"""All that a proof rests on. Start at `checker.py`; docs/proofs.md gives the argument."""
