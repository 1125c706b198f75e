"""Run the Lark grammar, recover after each syntax error, and build the tree."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedToken, v_args
from lark.exceptions import VisitError
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Source, Span, SpecError, fault
from hsidsl.syntax import tree
from hsidsl.syntax.hints import unexpected
from hsidsl.syntax.layout import Spelling, join_lines, span_of
from hsidsl.syntax.spelling import ascii_name, exact_number, unquoted

_MOST_SYNTAX_ERRORS = 20
_OPERATORS = {"PLUS": "+", "MINUS": "-", "TIMES": "*", "OVER": "/"}


def read_source(path: Path) -> Source:
    """Raises OSError if the file cannot be opened."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return Source(str(path), file.read(limits.CHARACTERS + 1), path)
    except UnicodeDecodeError:
        start = Span(Source(str(path), "", path), 0, 0)
        cure = "save the file as UTF-8"
        if path.suffix.lower() != ".hsi":
            cure = f"if it is data, draft a spec for it with `hsidsl init {path}`; if it is a spec, {cure}"
        raise fault("syntax", f"{path} is not UTF-8 text", start, cure) from None


def parse(source: Source) -> list[tree.Statement]:
    return _parse(source, "spec")


def parse_setting(text: str) -> tree.Setting:
    return _parse(Source("--set", text.strip()), "setting")


def lex(text: str) -> Iterator[Token]:
    """`Lark.lex` would build its lexer again for each text."""
    return grammar().parse_interactive(text, "spec").lexer_thread.lex(None)


@cache
def grammar(strict: bool = False) -> Lark:
    package = Path(__file__).parents[1]
    folder = package / "grammars" if (package / "grammars").is_dir() else package.parent / "grammars"
    return Lark(
        (folder / "hsi.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start=["spec", "setting"],
        postlex=Spelling(),
        propagate_positions=True,
        strict=strict,
    )


def _parse(source: Source, start: str) -> Any:
    if len(source.text) > limits.CHARACTERS:
        raise limits.exceeded("the file has too many characters", limits.CHARACTERS, Span(source, 0, 0))
    tokens, faults = join_lines(list(lex(source.text)), source)
    if faults:
        raise SpecError(*faults[:_MOST_SYNTAX_ERRORS])
    try:
        return _Builder(source).transform(_parse_tokens(tokens, source, start))
    except VisitError as error:
        raise error.orig_exc from None


def _parse_tokens(tokens: list[Token], source: Source, start: str) -> Tree:
    """After an error, skip the rest of the statement and go on with a fresh parser, to find the others."""
    faults: list[Diagnostic] = []
    parser = grammar().parse_interactive(start=start)
    previous, skipping, braces = None, False, 0
    for token in [*tokens, Token("_NEWLINE", "\n")] if start == "spec" else tokens:
        braces += (token.type == "LBRACE") - (token.type == "RBRACE")
        if not skipping:
            try:
                parser.feed_token(token)
            except UnexpectedToken as error:
                faults.append(unexpected(token, previous, error.expected, source))
                skipping = True
        if skipping and (start == "setting" or len(faults) == _MOST_SYNTAX_ERRORS):
            break
        if skipping and token.type == "_NEWLINE" and braces <= 1:
            parser, skipping = grammar().parse_interactive(start=start), False
            for header in [Token("NAME", "block"), Token("LBRACE", "{")] * braces:
                parser.feed_token(header)
        previous = token
    if faults:
        raise SpecError(*faults)
    try:
        return parser.feed_eof()
    except UnexpectedToken as error:
        raise SpecError(unexpected(error.token, previous, error.expected, source)) from None


@v_args(meta=True)
class _Builder(Transformer_NonRecursive):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source

    def _span(self, meta: Meta) -> Span:
        return Span(self.source, meta.start_pos, meta.end_pos)

    def _name(self, token: Token) -> tree.Name:
        return tree.Name(span_of(token, self.source), ascii_name(token))

    def spec(self, meta: Meta, statements: list) -> list[tree.Statement]:
        return statements

    def setting(self, meta: Meta, parts: list) -> tree.Setting:
        return tree.Setting(self._span(meta), tuple(map(self._name, parts[:-1])), parts[-1])

    def base(self, meta: Meta, parts: list) -> tree.Base:
        return tree.Base(self._span(meta), self.text(meta, parts))

    def block(self, meta: Meta, parts: list) -> tree.Section:
        kind, name, parent = (token and self._name(token) for token in parts[:3])
        return tree.Section(kind.span.to((parent or name or kind).span), kind, name, parent, tuple(parts[3:]))

    def binding(self, meta: Meta, parts: list) -> tree.Binding:
        name, parameters, relation, value = parts
        return tree.Binding(self._span(meta), self._name(name), parameters or (), relation != "=", value)

    def keyword(self, meta: Meta, parts: list) -> tree.Binding:
        return tree.Binding(self._span(meta), self._name(parts[0]), (), False, parts[2])

    def parameters(self, meta: Meta, tokens: list) -> tuple[tree.Name, ...]:
        names = tuple(map(self._name, tokens))
        if len({name.id for name in names}) < len(names):
            raise fault("syntax", "two parameters have the same name", self._span(meta))
        return names

    def sum(self, meta: Meta, parts: list) -> tree.Chain:
        return tree.Chain(
            self._span(meta), tuple(parts[::2]), tuple(_OPERATORS[op.type] for op in parts[1::2])
        )

    product = sum

    def negation(self, meta: Meta, parts: list) -> tree.Negation:
        return tree.Negation(self._span(meta), parts[1])

    def identity(self, meta: Meta, parts: list) -> tree.Node:
        return parts[1]

    def power(self, meta: Meta, parts: list) -> tree.Power:
        return tree.Power(self._span(meta), *parts)

    def superscript(self, meta: Meta, parts: list) -> tree.Power:
        return tree.Power(self._span(meta), parts[0], self.number(meta, parts[1:]))

    def index(self, meta: Meta, parts: list) -> tree.Index:
        return tree.Index(self._span(meta), parts[0], tuple(parts[1:]))

    def slice(self, meta: Meta, parts: list) -> tree.Slice:
        return tree.Slice(self._span(meta), parts[0], parts[2])

    def number(self, meta: Meta, tokens: list) -> tree.Number:
        span = span_of(tokens[0], self.source)
        return tree.Number(span, exact_number(span))

    def text(self, meta: Meta, tokens: list) -> tree.Text:
        return tree.Text(span_of(tokens[0], self.source), unquoted(tokens[0]))

    def name(self, meta: Meta, tokens: list) -> tree.Name:
        return self._name(tokens[0])

    def items(self, meta: Meta, items: list) -> tree.Items:
        return tree.Items(self._span(meta), tuple(items))

    def call(self, meta: Meta, parts: list) -> tree.Call:
        keywords = tuple(part for part in parts[1:] if isinstance(part, tree.Binding))
        arguments = tuple(part for part in parts[1:] if not isinstance(part, tree.Binding))
        if arguments and keywords and arguments[-1].span.start > keywords[0].span.start:
            cure = "give it a key, or move it to the front; write thousands as 10_000"
            raise fault("syntax", "a value without a key follows one with a key", arguments[-1].span, cure)
        return tree.Call(self._span(meta), self._name(parts[0]), arguments, keywords)
