"""The language server: diagnostics as you type, and completion and hover from the schemas."""

import asyncio
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from hsidsl import __version__, compiler, limits
from hsidsl.diagnostics import Diagnostic, Source
from hsidsl.editor import reference
from hsidsl.editor.cursor import Place, locate
from hsidsl.model import KINDS, field_words
from hsidsl.model.arithmetic import FUNCTIONS
from hsidsl.model.kinds import CONSTRUCTORS

PAUSE = 0.15  # seconds without a keystroke before the spec is checked

server = LanguageServer("hsidsl", __version__)


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def opened(params: types.DidOpenTextDocumentParams) -> None:
    _publish(server.workspace.get_text_document(params.text_document.uri))


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
async def changed(params: types.DidChangeTextDocumentParams) -> None:
    await asyncio.sleep(PAUSE)
    for document in list(server.workspace.text_documents.values()):
        if document.uri == params.text_document.uri and document.version == params.text_document.version:
            _publish(document)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def saved(params: types.DidSaveTextDocumentParams) -> None:
    """Any open spec may extend the saved one."""
    for document in list(server.workspace.text_documents.values()):
        _publish(document)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: types.DidCloseTextDocumentParams) -> None:
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


@server.feature(types.TEXT_DOCUMENT_COMPLETION)
def complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    place, _ = _locate(params.text_document.uri, params.position)
    kind, schema = types.CompletionItemKind, place.schema
    if place.in_value and place.first in ("Q", "Y"):
        return [_item(name, kind.Function) for name in [*field_words.names(None), "sum", *FUNCTIONS]]
    if place.in_value:
        values = reference.offered_values(schema, place.first) if schema and place.first else []
        functions = FUNCTIONS if not values or (schema and reference.is_formula(schema, place.first)) else ()
        return [_item(value, kind.Value) for value in values] + [_item(f, kind.Function) for f in functions]
    if schema:
        return [_item(key, kind.Property, reference.describe(schema, key)) for key in list(schema.keys())]
    if place.bracket or place.first:
        return []
    return [_item(name, kind.Class, reference.summary(block)) for name, block in KINDS.items()]


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    place, name = _locate(params.text_document.uri, params.position)
    if name is None:
        return None
    if place.schema and not place.in_value and place.schema.keys().get(name):
        return types.Hover(_markdown(reference.describe(place.schema, name)))
    schema = (CONSTRUCTORS if place.in_value or place.bracket else KINDS).get(name)
    return types.Hover(_markdown(f"**{name}**: {reference.summary(schema)}")) if schema else None


def _locate(uri: str, position: types.Position) -> tuple[Place, str | None]:
    document = server.workspace.get_text_document(uri)
    return locate(document.source[: limits.CHARACTERS], document.offset_at_position(position))


def _item(label: str, kind: types.CompletionItemKind, documentation: str = "") -> types.CompletionItem:
    return types.CompletionItem(
        label, kind=kind, documentation=_markdown(documentation) if documentation else None
    )


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _publish(document: TextDocument) -> None:
    source = Source(document.path, document.source, Path(document.path))
    found = [_converted(each, source, document) for each in compiler.check(source)[1].diagnostics[:100]]
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(document.uri, found, document.version)
    )


def _converted(diagnostic: Diagnostic, source: Source, document: TextDocument) -> types.Diagnostic:
    """A fault in a base file shows at its first related place in this one, or else on the first line."""
    spans = [diagnostic.span, *(label.span for label in diagnostic.related)]
    here = next((span for span in spans if span and span.source == source), None)
    start, end = (here.start, here.end) if here else (0, len(source.text.partition("\n")[0]))
    message, span = diagnostic.prose(), diagnostic.span
    if span and span is not here:
        message = f"{span.source.name}:{span.line}: {message}"

    def position(offset: int) -> types.Position:
        before = source.text[:offset]
        units = document.position_codec.client_num_units(before.rpartition("\n")[2])
        return types.Position(before.count("\n"), units)

    severity = types.DiagnosticSeverity[diagnostic.severity.title()]
    place = types.Range(position(start), position(end))
    return types.Diagnostic(place, message, severity, code=diagnostic.rule, source="hsidsl")
