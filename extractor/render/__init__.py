"""Files for people to look at."""
