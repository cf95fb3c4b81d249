"""Learns machines from queries, and chooses the simplest that explains the network."""
