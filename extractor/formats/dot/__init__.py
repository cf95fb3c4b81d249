"""Machines in DOT: our own, and those of AALpy, LearnLib, FlexFringe, pyformlang and people."""
