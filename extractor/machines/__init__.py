"""Automata: run, minimize, compare, save and draw them. No torch here."""
