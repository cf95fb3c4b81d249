"""Text files to plain data and back, with each format's reader beside its writer."""
