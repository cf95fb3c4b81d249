"""The network behind `extractor demo`. `python -m extractor.demo.train` makes it."""

from pathlib import Path

CHECKPOINT = Path(__file__).with_name("no_000_gru.pt")
ALPHABET = "01"
TARGET = "tomita4"
