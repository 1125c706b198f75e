"""What a file holds, and which of it a field's key names."""

import re

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.arrays import Array


class Contents(dict[str, Array]):
    """The numeric arrays. A lone array has the key "", `/` nests, and `@` marks an attribute."""

    def __init__(self, where: object) -> None:
        self.where = where
        self.faults: dict[str, str] = {}  # for what is there and cannot be read, a clause that says why
        self.aliases: dict[str, str] = {}  # for an array reached through a link to its group, its own key

    def matching(self, key: str) -> list[str]:
        """A `*` matches within one name, and no array twice."""
        parts = key.strip("/").split("/")
        on_the_way = [key_pattern("/".join(parts[: depth + 1])) for depth in range(len(parts))]
        for name, fault in self.faults.items():
            if not name or any(pattern.fullmatch(name) for pattern in on_the_way):
                raise UserError(f"`{name}` in {self.where} {fault}")
        found = dict.fromkeys(filter(on_the_way[-1].fullmatch, self))
        once = {self.aliases.get(name, name): name for name in found}
        return [own if own in found else name for own, name in once.items()]


def key_pattern(key: str) -> re.Pattern[str]:
    return re.compile("[^/]*".join(map(re.escape, re.split(r"\*+", key.strip("/")))))
