"""The computation graph that users get, and how it is run on whole words."""
