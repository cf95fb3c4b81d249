"""How files spell true and false, and when their labels are classes instead."""

import re
from collections.abc import Iterable

from extractor.budget import paced

SPELLINGS = (
    "true/false yes/no accept/reject accepts/rejects accepted/rejected accepting/rejecting positive/negative pos/neg "
    "member/nonmember member/non-member valid/invalid grammatical/ungrammatical t/f y/n p/n +/- +/− ✓/✗ "
    # What spreadsheets write in other languages, and what people type into them.
    "wahr/falsch vrai/faux verdadero/falso verdadeiro/falso vero/falso waar/onwaar sant/falskt sand/falsk sann/usann "
    "tosi/epätosi prawda/fałsz pravda/nepravda igaz/hamis doğru/yanlış doğru/yanliş истина/ложь "
    "ja/nein ja/nee ja/nej oui/non sí/no sì/no si/no sim/não да/нет"
)
TRUTH = {word: place == 0 for pair in SPELLINGS.split() for place, word in enumerate(pair.split("/"))}
TRUTH |= {"1": True, "0": False, "-1": False}
PLAIN = {"true", "false", "yes", "no", "accept", "reject", "1", "0"}  # nobody means two classes by yes and true
NUMBER = re.compile(r"(?i)[-+−]?(0|[1-9][0-9]{0,14})([.,][0-9]*)?(e[-+]?[0-9]+)?")
# For a label that has no column of its own. The braces are for the decimal mark.
TRUTH_PATTERN = "|".join(map(re.escape, TRUTH)) + r"|[-+−]?[01](?:{}0*)?(?:e[-+]?0+)?"


def normal_spelling(text: str) -> str:
    """1 for 1.00, +1, 1,0 and 1E+00, and true for TRUE. Any other text is as it was."""
    text = text.strip()
    if NUMBER.fullmatch(text):
        number = float(text.replace(",", ".").replace("−", "-"))
        return str(int(number)) if number.is_integer() else text
    return text.lower() if text.lower() in TRUTH else text


def truth_values(labels: Iterable[str]) -> dict[str, bool]:
    """What each label means. It is empty if they are classes: 0, 1 and 2, or -1, 0 and 1, or T, F and N."""
    spellings = {label: normal_spelling(label) for label in paced(set(paced(labels)))}
    used = set(spellings.values())
    if not used <= TRUTH.keys():
        return {}
    one_for_each = len({TRUTH[spelling] for spelling in used}) == len(used)
    return {label: TRUTH[spelling] for label, spelling in spellings.items()} if one_for_each or used <= PLAIN else {}
