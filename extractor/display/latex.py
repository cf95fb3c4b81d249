"""Any text as LaTeX that pdflatex sets with no package, and a file that both compiles alone and can be \\input."""

import re
import unicodedata
from collections.abc import Sequence

GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau upsilon "
    "varphi chi psi omega"
)
MATH = {letter: name for letter, name in zip(map(chr, range(ord("α"), ord("ω") + 1)), GREEK.split()) if name != "-"}
MATH |= dict(zip("ΓΔΘΛΞΠΣΥΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split()))  # noqa: SIM905
MATH |= {"⊥": "bot", "⊤": "top", "→": "rightarrow", "←": "leftarrow", "↑": "uparrow", "↓": "downarrow", "×": "times"}
MATH |= {"≤": "leq", "≥": "geq", "≠": "neq", "÷": "div", "±": "pm", "·": "cdot", "∘": "circ", "∅": "emptyset"}
MATH |= {"∧": "wedge", "∨": "vee", "¬": "neg", "⊕": "oplus", "∞": "infty", "⟨": "langle", "⟩": "rangle", "…": "ldots"}
MATH |= {"\\": "backslash", "{": "{", "}": "}", "$": "$", "ϵ": "epsilon"}
SPELLINGS = {character: f"$\\{name}$" for character, name in MATH.items()}
SPELLINGS |= {character: f"${character}$" for character in "<>|*-"} | {"−": "$-$", "–": "--{}", "—": "---{}"}
SPELLINGS |= {character: "\\" + character for character in "#%&_"} | {"[": "{[}", "]": "{]}"}
# Only the typewriter font has these as they are typed, in every encoding.
SPELLINGS |= {character: f"\\texttt{{\\char{ord(character)}}}" for character in "\"^~`'"}
LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
SPELLINGS |= {letter: f"{{\\{name}}}" for letter, name in LETTERS.items()}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc"))

# Every document class defines \section. Alone, the figure is put in a box, and the page is cut to fit it.
OPENING = r"""\ifdefined\section\else % only when this file is compiled alone
  \documentclass{article}PACKAGES
  \def\extractorfinish{\egroup\hoffset=-0.9in \voffset=-0.9in \pdfpagewidth=\dimexpr\wd0+0.2in\relax
    \pdfpageheight=\dimexpr\ht0+\dp0+0.2in\relax\shipout\box0 \end{document}}
  \begin{document}\setbox0=\hbox\bgroup
\fi"""
CLOSING = r"\csname extractorfinish\endcsname"


def latex(text: str) -> str:
    """A character that LaTeX's own fonts lack is written as its code, in a frame."""
    pieces = re.findall(r"(?<=[A-Za-z])-[A-Za-z]|.", unicodedata.normalize("NFC", text), re.DOTALL)
    spelt = [piece if len(piece) > 1 else _character(piece) for piece in pieces]  # a hyphen in a word is no minus
    return re.sub(r"(?<=[ ,])(?=,)|(?<= )(?= )", "{}", "".join(spelt))


def latex_name(name: str) -> str:
    """Of a state: s3 and q_3 get a subscript."""
    numbered = re.fullmatch(r"([sq]|[A-Za-z](?=_))_?([0-9]+)", name)
    return f"${numbered[1]}_{{{numbered[2]}}}$" if numbered else latex(name)


def document(body: str, packages: str, caption: Sequence[str]) -> str:
    needs = f"needs {packages} in its preamble" if packages else "needs no package"
    head = [
        "% Compile this file with pdflatex, \\input it, or paste what is between the two rules.",
        f"% A paper {needs}.",
    ]
    head += [f"% \\caption{{{latex(' '.join(caption))}}}", OPENING.replace("PACKAGES", packages)]
    rule = "%" + "-" * 79
    return "\n".join([*head, rule, body + "%", rule, CLOSING, ""])


def _character(character: str) -> str:
    if character in SPELLINGS:
        return SPELLINGS[character]
    if " " <= character <= "~":
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        base = "\\" + letter if letter in "ij" and marks[0] != "\u0327" else letter  # with no dot under an accent
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"\\fbox{{\\tiny U+{ord(character):04X}}}"
