"""Compares machines and languages: by proof where one is found, and otherwise on words."""
