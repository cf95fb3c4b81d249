"""The languages that a network is compared with: built-in ones, regexes, predicates and files."""
