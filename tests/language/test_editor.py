"""The language server, through a real client over standard input and output."""

import asyncio
import json
import re
import sys

import pytest
from language.reading import ROOT
from lsprotocol import types
from pygls.lsp.client import LanguageClient


class Editor:
    def __init__(self, loop, uri):
        self.run = lambda work: loop.run_until_complete(asyncio.wait_for(work, 60))
        self.client, self.published = LanguageClient("test", "1"), asyncio.Queue()
        self.uri, self.version = uri, 0
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda p: self.published.put_nowait(p))

    async def start(self):
        await self.client.start_io(sys.executable, "-m", "hsidsl", "lsp")
        await self.client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
        self.client.initialized(types.InitializedParams())
        document = types.TextDocumentItem(self.uri, "hsi", 0, "schedule { }")
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(document))
        assert not (await self.published.get()).diagnostics

    async def stop(self):
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()

    async def type(self, text):
        self.version += 1
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def diagnostics(self, text):
        self.run(self.type(text))
        while (published := self.run(self.published.get())).version != self.version:
            pass
        return published.diagnostics

    async def ask(self, request, parameters, text):
        """`|` marks the cursor."""
        await self.type(text.replace("|", ""))
        lines = text.partition("|")[0].split("\n")
        position = types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)
        return await request(parameters(types.TextDocumentIdentifier(self.uri), position))

    def completions(self, text):
        items = self.run(self.ask(self.client.text_document_completion_async, types.CompletionParams, text))
        return {item.label for item in items}

    def hover(self, text):
        answer = self.run(self.ask(self.client.text_document_hover_async, types.HoverParams, text))
        return answer and answer.contents.value


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editor")
    (folder / "base.hsi").write_text("\ntraining { step = 1 }")
    loop = asyncio.new_event_loop()
    editor = Editor(loop, (folder / "a.hsi").as_uri())
    editor.run(editor.start())
    yield editor
    editor.run(editor.stop())
    loop.close()


def test_diagnostics_follow_the_text(editor):
    (found,) = editor.diagnostics("# note\r\nschedule { γ(t) = t*(1 - t) }")
    assert (found.code, found.severity) == ("gamma_integrable", types.DiagnosticSeverity.Error)
    assert found.range == types.Range(types.Position(1, 11), types.Position(1, 27))
    assert not editor.diagnostics("schedule { γ(t) = sqrt(t*(1 - t)) }")


def test_columns_count_as_the_protocol_does(editor):
    (found,) = editor.diagnostics('a = "🌊" b')
    assert found.range.start == types.Position(0, 9)


def test_a_fault_in_a_base_names_its_file(editor):
    (found,) = editor.diagnostics('extends "base.hsi"\n')
    assert "base.hsi:2" in found.message and found.range.start.line == 0


@pytest.mark.parametrize(
    "text, offered, absent",
    [
        ("b = 1\nsch|", {"schedule", "sampler"}, "gamma"),
        ("sampler a extends b {\n  steps = 3, |", {"solver", "theta'", "allow"}, "schedule"),
        ("sampler { solver = | }", {"exponential", "euler", "em2", "heun"}, "steps"),
        ("sampler { θ' = | }", {"auto"}, "exponential"),
        ('coupling { x1 = [field("🌊", values = [1, 2], |', {"axes", "stride"}, "x0"),
        ("coupling { x0 = |", {"field", "observe", "gaussian"}, "sqrt"),
        ("space { D = box(3, points = |) }", {"nodes", "centres", "left"}, "box"),
        ("schedule { γ(t) = 2*| }", {"sqrt"}, "alpha"),
        ("sampler { ε(t) = 2*| }", {"erf", "sinh"}, "exponential"),
        ("covariance { C = rbf(1) + | }", {"matern", "cosh"}, "steps"),
        ("space { }\n|", {"training"}, "D"),
    ],
)
def test_completion(editor, text, offered, absent):
    labels = editor.completions(text)
    assert offered <= labels and absent not in labels


def test_hover_gives_meaning_and_default(editor):
    assert "sqrt(0.01*t*(1 - t))" in editor.hover("schedule { |γ(t) = ")
    assert "Default: `exponential`" in editor.hover("sampler {\n  sol|ver = em2 }")
    assert "interpolant" in editor.hover("sche|dule { }")
    assert "Periodic" in editor.hover("space { D = tor|us(3) }")
    assert editor.hover("training { steps = 3| }") is None


@pytest.mark.parametrize(
    "line, scope, text",
    [
        ("b = 1e-4 # note", "comment", "# note"),
        ("b = 1e-4", "constant.numeric", "1e-4"),
        ("θ'(t) ∝ f'(t)", "variable.other.property", "θ'"),
        ('x1 = field("a\\"b")', "string.quoted.double", '"a\\"b"'),
    ],
)
def test_the_textmate_grammar(line, scope, text):
    grammar = json.loads((ROOT / "editors/vscode/syntaxes/hsi.tmLanguage.json").read_text(encoding="utf-8"))
    (rule,) = [rule for rule in grammar["patterns"] if rule.get("name", "").startswith(scope)]
    assert re.search(rule["match"], line)[0] == text
