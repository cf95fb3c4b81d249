"""Targets: built-in languages, regexes and other tools' files."""
