"""What the cursor is in. It reads tokens, not the tree, because text that is being typed seldom parses."""

import re
from dataclasses import dataclass

from lark import Token

from hsidsl.model import KINDS
from hsidsl.model.kinds import CONSTRUCTORS, ON_BRIDGES
from hsidsl.model.schema import Schema
from hsidsl.syntax.parser import lex
from hsidsl.syntax.spelling import ascii_name

_PROCESS = re.compile(r"^[^#\n]*\b(process\b|X\()", re.MULTILINE)


@dataclass
class Place:
    """The top level, or the inside of one bracket."""

    bracket: str = ""
    schema: type[Schema] | None = None  # whose keys belong here
    first: str | None = None  # the first name of the statement so far: a key, or a block's kind
    in_value: bool = False  # past its `=`


def locate(text: str, offset: int) -> tuple[Place, str | None]:
    """The place at `offset`, and the name that touches it."""
    places, kinds = [Place()], KINDS if _PROCESS.search(text) else KINDS | ON_BRIDGES
    previous = Token("_NEWLINE", "\n")
    for token in lex(text):
        start, end, here = token.start_pos or 0, token.end_pos or 0, places[-1]
        if token.type == "NAME" and start <= offset <= end:
            return here, ascii_name(token)
        if start >= offset:
            break
        if token.type == "NAME":
            here.first = here.first or ascii_name(token)
        elif token.type in ("EQUALS", "PROPTO"):
            here.in_value = True
        elif token == "{":
            places = [Place(), Place("{", kinds.get(here.first or ""))]
        elif token == "}":
            places = [Place()]
        elif token == "(" and previous in CONSTRUCTORS:
            places.append(Place("(", CONSTRUCTORS[previous]))
        elif token in ("(", "["):
            places.append(Place("[", here.schema, here.first, in_value=True))
        elif token in (")", "]") and here.bracket in ("(", "["):
            places.pop()
        elif here.bracket != "[" and (token == "," or (token == "\n" and here.bracket != "(")):
            here.first, here.in_value = None, False
        previous = token
    return places[-1], None
