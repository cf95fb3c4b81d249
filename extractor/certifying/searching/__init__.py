"""Looks for a certificate, and for faults. No mistake here can give a false proof: the checker has the last word."""
