"""The `hsidsl` command. Each subcommand imports what it needs, so `check` and `compile` never load torch."""

import atexit
import gc
import io
import re
import sys
import traceback
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from hsidsl import __version__, formats
from hsidsl.diagnostics import Diagnostic, Findings, SpecError

ERRORS, COULD_NOT_RUN = 1, 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Format(StrEnum):
    text = "text"
    json = "json"
    github = "github"


Spec = Annotated[Path, typer.Argument(metavar="SPEC", help="A .hsi file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="BINDING", help="Override a binding: --set training.steps=200. Repeatable."
    ),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the program goes. Default: generated/NAME.")
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite generated files that you have edited.")]


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Check, compile and run specs of generative bridges between functions."""
    if version:
        print(f"hsidsl {__version__}")
        raise typer.Exit


@app.command()
def check(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC...", help="One or more .hsi files.")],
    settings: Settings = None,
    format: Annotated[Format, typer.Option(help="How to print the findings.")] = Format.text,
) -> None:
    """Prove or refute each rule. Exits with 1 for errors, and 2 if a file cannot be read."""
    from hsidsl import compiler

    files, code = [], 0
    for spec in specs:
        try:
            files.append(compiler.check(spec, settings or ())[1])
            code = max(code, ERRORS * files[-1].failed)
        except OSError as error:
            files.append(Findings(str(spec), (), (_unusable(error),)))
            code = COULD_NOT_RUN
    if output := formats.FORMATS[format](files):
        print(output)
    raise typer.Exit(code)


@app.command("compile")
def compile_(
    spec: Spec,
    out: Out = None,
    settings: Settings = None,
    only_check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and fail if DIR is stale.")
    ] = False,
    force: Force = False,
) -> None:
    """Check a spec, then write its program."""
    from hsidsl import compiler
    from hsidsl.codegen.output import stale

    folder, files = _generate(spec, out, settings)
    if not only_check:
        compiler.write(files, folder, spec, force)
        print(f"wrote {folder}; train it with: python {folder / 'train.py'}")
    elif paths := stale(files, folder):
        message = f"{folder} is stale: {', '.join(path.name for path in paths)} would change"
        raise SpecError(Diagnostic("stale", message, help="compile again without --check"))
    else:
        print(f"{folder} is up to date")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run(
    context: typer.Context,
    spec: Spec,
    run: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's folder. Default: runs/NAME.")
    ] = None,
    out: Out = None,
    settings: Settings = None,
    force: Force = False,
) -> None:
    """Compile, train and evaluate. Options of evaluate.py, such as --device and --bridge, may follow SPEC."""
    from hsidsl import compiler

    folder, files = _generate(spec, out, settings)
    compiler.write(files, folder, spec, force)

    from hsidsl.runtime.programs import commands
    from hsidsl.runtime.programs.loading import program_in

    commands.train_and_evaluate(program_in(folder), ([f"--run={run}"] if run else []) + context.args)


@app.command()
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A trained run's folder.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The .pt2 file. Default: RUN/BRIDGE.pt2.")
    ] = None,
    bridge: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the spec's default.")] = None,
    sampler: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the spec's default.")] = None,
    mean: Annotated[bool, typer.Option("--mean", help="Only the mean, which takes no noise.")] = False,
    device: Annotated[str, typer.Option(metavar="NAME", help="Where the file is to run.")] = "cpu",
    mesh: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The mesh to work on, if each case had its own.")
    ] = None,
    program: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The compiled folder, if its model.py was edited.")
    ] = None,
    network_folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where a network of your own is.")
    ] = None,
) -> None:
    """Write a trained bridge as a torch.export file, which runs without hsidsl."""
    from hsidsl.api import load
    from hsidsl.runtime.errors import UserError
    from hsidsl.runtime.inference.exporting import export_bridge

    try:
        trained = load(run, bridge, device, network_folder, program=program)
        path = out or run / f"{trained.name}{'-mean' * mean}.pt2"
        print(export_bridge(trained, path.expanduser(), sampler, drawing=not mean, mesh=mesh))
    except UserError as error:
        message = str(error)
        for keyword in ("program=", "bridge=", "mesh=", "network_folder"):  # `load` names its own arguments
            message = re.sub(f" {keyword}(?=(')?)", lambda m: _as_option(m[0]) + " " * bool(m[1]), message)
        print(f"error: {message}", file=sys.stderr)
        raise typer.Exit(ERRORS) from None


@app.command()
def explain(
    subject: Annotated[str, typer.Argument(metavar="SPEC|RULE", help="A .hsi file, or a rule's name.")],
    settings: Settings = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print a spec's mathematics as LaTeX.")] = False,
) -> None:
    """Print the mathematics derived from a spec, or a rule's statement and its cure."""
    from hsidsl import checks, compiler
    from hsidsl.checks.explain import explain_program, explain_rule
    from hsidsl.diagnostics import LANGUAGE_RULES, closest

    if subject in checks.RULES:
        print(explain_rule(subject))
    elif subject in LANGUAGE_RULES:
        print(f"{subject} (error)\n\n{LANGUAGE_RULES[subject]}")
    elif subject.isidentifier() and not Path(subject).exists():
        cure = closest(subject, checks.RULES | LANGUAGE_RULES) or f"the rules are {', '.join(checks.RULES)}"
        _stop(Diagnostic("file", f"`{subject}` is neither a rule nor a file", help=cure), code=COULD_NOT_RUN)
    else:
        program, findings = compiler.check(Path(subject), settings or ())
        print(formats.diagnostics(findings.diagnostics), end="", file=sys.stderr)
        if program:
            print(explain_program(program, latex))
        raise typer.Exit(ERRORS * findings.failed)


@app.command()
def init(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A data file, a folder, or a glob in quotes.")],
    out: Annotated[
        Path | None, typer.Option(metavar="SPEC", help="The spec to write. Default: NAME.hsi.")
    ] = None,
) -> None:
    """Look inside a data file, and draft a spec for it."""
    from hsidsl.atomic import write_texts
    from hsidsl.runtime.drafting import draft
    from hsidsl.runtime.errors import UserError

    spec = out or Path(f"{re.sub(r'[*?[].*', '', data.stem).strip('_-.') or 'data'}.hsi")
    try:
        drafted = draft(data, spec)
    except UserError as error:
        cause, _, listing = str(error).partition("\n\n")
        if listing:
            print(listing, end="\n\n", flush=True)
        _stop(Diagnostic("data", cause))
    print(drafted.listing)
    if spec.exists():
        cure = "name another file with --out"
        _stop(Diagnostic("edited", f"{spec} exists, and is left as it is", help=cure))
    write_texts({spec: drafted.spec})
    print(f"\nwrote {spec}; read it, then: hsidsl run {spec}")


@app.command()
def lsp(stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True) -> None:
    """Serve editors over standard input and output, by the Language Server Protocol."""
    from hsidsl.editor.server import server

    server.start_io()  # `--stdio` is accepted because some clients always pass it


def _generate(spec: Path, out: Path | None, settings: list[str] | None) -> tuple[Path, dict[str, str]]:
    from hsidsl import compiler

    folder = out or Path("generated", spec.stem)
    files, findings = compiler.generate(spec, folder, settings or ())
    print(formats.text([findings]), file=sys.stderr if findings.failed else sys.stdout)
    if findings.failed:
        raise typer.Exit(ERRORS)
    return folder, files


def _as_option(keyword: str) -> str:
    return " --" + keyword.strip(" =").replace("_", "-")


def _unusable(error: OSError) -> Diagnostic:
    return Diagnostic("file", f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _stop(*diagnostics: Diagnostic, code: int = ERRORS) -> NoReturn:
    print(formats.diagnostics(diagnostics).rstrip(), file=sys.stderr)
    raise SystemExit(code)


def execute(arguments: Sequence[str]) -> None:
    """Ends with SystemExit, whatever happens."""
    try:
        app(arguments, prog_name="hsidsl")
    except SpecError as error:
        _stop(*error.diagnostics)
    except OSError as error:
        _stop(_unusable(error), code=COULD_NOT_RUN)
    except Exception:  # our own fault must not pass for a verdict on the spec
        traceback.print_exc()
        raise SystemExit(COULD_NOT_RUN) from None


def main() -> None:
    # Importing SymPy and pydantic makes many objects and little garbage: look for it seldom, and not at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # With this installed, Lark would look for clashes in the grammar at every start. A test does that.
    sys.modules.setdefault("interegular", None)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console that has no γ
    execute(sys.argv[1:])
