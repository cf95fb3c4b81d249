"""JFLAP's .jff: finite and pushdown automata, and Moore and Mealy machines."""
