from fractions import Fraction

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from language.reading import ROOT, faults, gamma, program

from hsidsl import compiler, limits
from hsidsl.codegen import generate
from hsidsl.diagnostics import Source
from hsidsl.model import Coupling, Sampler, t
from hsidsl.syntax.parser import grammar
from hsidsl.syntax.spelling import quoted

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def test_the_grammar_has_no_conflicts():
    assert grammar(strict=True).parse("a = 1", start="spec").children


@pytest.mark.parametrize(
    "text, value",
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2^-1", sympy.S.Half),
        ("8/4/2", 1),
        ("1 - 2 - 3", -4),
        ("0.1 + 0.2 - 0.3", 0),
        ("1e-4 * 10_000", 1),
        (".5 + 5.", sympy.Rational(11, 2)),
        ("t²", t**2),
        ("-t⁻¹⁰", -(t**-10)),
        ("t**2", t**2),
        ("1 − t", 1 - t),
        ("2×t·π", 2 * sympy.pi * t),
        ("1 +\n t", 1 + t),
        ("1\n + t", 1 + t),
        ("(1 # one\n\n + t)", 1 + t),
        ("sum([1, 2]*t)", 3 * t),
        ("([[1, 2], [3, 4]]*[t, 1])[1]", 3 * t + 4),
        ("sum([[1, 2], [3, 4]][:, -1])", 6),
    ],
)
def test_expressions(text, value):
    assert gamma(text).expr == value


def test_unicode_is_only_spelling():
    greek = program("ℓ = 2\nx₀ = 3\nsampler { ε = ℓ*x₀, θ′(t) ∝ 1 - t }").one(Sampler)
    plain = program("ℓ = 2\nx₀ = 3\nsampler { epsilon = ell*x0, theta'(s) propto 1 - s }").one(Sampler)
    assert (greek.epsilon.expr, greek.rate.expr) == (plain.epsilon.expr, plain.rate.expr) == (6, 1 - t)
    assert "`ϵϵ`" in faults("sampler { ε = ϵϵ }")[0].message


@pytest.mark.parametrize(
    "text, cure",
    [
        ("schedule { γ(t) = t(1-t) }", "t*(1-t)"),
        ("schedule { γ(t) = 2t }", "2*t"),
        ("schedule { γ(t) = (1-t)(1+t) }", "*("),
        ("b = 1\nschedule { γ(t) = bt }", "b*t"),
        ("schedule { γ(t) = √t }", "sqrt"),
        ("schedule { γ(t) = e^t }", "exp"),
        ("schedule { γ(t) = ln(t) }", "log"),
        ("schedule { γ(t) = |t| }", "abs"),
        ("schedule { γ = sqrt(t) }", "(t) ="),
        ("schedule { 𝛾(t) = t }", "γ"),
        ("schedule { γ(t) = \\sqrt t }", "LaTeX"),
        ("schedule { γ(t) = sqrt(t }", ")"),
        ("training { steps: 3 }", "key = value"),
        ("training { steps = 3; batch = 2 }", "comma"),
        ("training { steps = 10,000 }", "10_000"),
        ("coupling { split = [49,000, 1,000] }", "10_000"),
        ("coupling { data = file(a.npz) }", "quotes"),
        ('coupling { data = file("a.npz) }', "quote"),
        ("// note", "#"),
        ("space { H = L²(D) }", "L2(D)"),
        ("sampler { θ'(t) = t*(1 - t) }", "∝"),
    ],
)
def test_what_people_paste_gets_its_cure(text, cure):
    assert cure in faults(text)[0].help


def test_every_syntax_error_is_reported_where_it_is():
    found = faults("a = 2t\nschedule {\n  α(t): 1\n  β(t) = t\n  γ(t) = t t }\nb = 1\nc = * 2\n")
    assert [(each.span.line, each.span.column) for each in found] == [(1, 6), (3, 7), (5, 12), (7, 5)]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.rstrip(),
        lambda text: text.replace(" {", "\n{"),
        lambda text: text.replace('("', "(“").replace('"', "”"),
    ],
)
def test_how_a_file_is_saved_changes_nothing(save, tmp_path):
    spec = tmp_path / "darcy.hsi"
    spec.write_bytes(save((ROOT / "specs/darcy.hsi").read_text(encoding="utf-8")).encode())
    expected = (ROOT / "generated/darcy/model.py").read_text(encoding="utf-8")
    assert generate(compiler.check(spec)[0], tmp_path)["model.py"] == expected


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "a.hsi").write_text("schedule { }", encoding="utf-16")
    assert "UTF-8" in compiler.check(tmp_path / "a.hsi")[1].diagnostics[0].message


def test_data_given_as_a_spec_is_sent_to_init(tmp_path):
    (tmp_path / "a.nc").write_bytes(b"\x89HDF\r\n")
    assert f"hsidsl init {tmp_path / 'a.nc'}" in compiler.check(tmp_path / "a.nc")[1].diagnostics[0].help


def test_an_event_written_as_a_comparison_is_told_what_a_condition_takes(tmp_path):
    (tmp_path / "a.hsi").write_text("condition { Y = X(T) > 3 }")
    assert "given = 1" in compiler.check(tmp_path / "a.hsi")[1].diagnostics[0].help


def _doubling(first, step, count=200):
    return "\n".join([first, *(step.format(new=i + 1, old=i) for i in range(count))])


@pytest.mark.parametrize(
    "top, formula",
    [
        ("", "9^9^9"),
        ("", "t^1000000"),
        ("", "(t^1000)^1000"),
        ("", "(2^(10^50*t))^(1/t)"),
        ("", "exp(10^100*log(2))"),
        ("", "exp(exp(exp(exp(9))))"),
        ("", "sqrt(1/(t - (1 - sqrt(t))^1000))"),
        ("", "exp((1 - sqrt(t))^1000)^0.3"),
        ("", "1e999999999"),
        ("", "1" * 5000),
        ("", "(" * 5000 + "t" + ")" * 5000),
        ("", "-" * 5000 + "t"),
        ("", "t^" * 5000 + "t"),
        ("#" * limits.CHARACTERS, "t"),
        ("unused = 9^9^9", "t"),
        ("", "*".join(f"(t + {i})" for i in range(5000))),
        (f"p = [{'1,' * 15_000}]\ncoupling {{ x0 = observe(x1, sensors = [{'p,' * 15_000}]) }}", "t"),
        (_doubling("a0 = 3", "a{new} = a{old}*a{old}"), "a200"),
        (_doubling("a0 = pi", "a{new} = sin(a{old}) + cos(a{old})"), "a200"),
        (_doubling("f0(t) = t", "f{new}(t) = f{old}(t) + f{old}(t)", 60), "f60(t)"),
        (_doubling("a0 = 1", "a{new} = a{old}", 3000), "a3000"),
        ("".join(f"sampler s{i} {{ }}\n" for i in range(1000)), "t"),
    ],
    ids=lambda text: text[:24],
)
def test_input_past_a_limit_is_refused(top, formula):
    assert "limit" in {each.rule for each in faults(f"{top}\nschedule {{ γ(t) = {formula} }}")}


def test_input_within_the_limits_is_read():
    assert gamma(" + ".join(["t"] * 3000)).expr == 3000 * t
    assert gamma("a150", _doubling("a0 = 0", "a{new} = a{old} + 1", 150)).expr == 150
    value = gamma("(0.12*t)^0.623456789").expr.evalf(subs={t: 0.5})
    assert float(value) == pytest.approx(0.06**0.623456789)


def _arithmetic(inner):
    def combine(left, sign, right):
        value = {"+": Fraction.__add__, "-": Fraction.__sub__, "*": Fraction.__mul__}[sign](left[1], right[1])
        return f"({left[0]} {sign} {right[0]})", value

    square = inner.map(lambda each: (f"-({each[0]})^2", -(each[1] ** 2)))
    return st.builds(combine, inner, st.sampled_from("+-*"), inner) | square


@seeded
@given(
    st.recursive(
        st.integers(0, 999).map(lambda n: (f"{n / 100}", Fraction(n, 100))), _arithmetic, max_leaves=6
    )
)
def test_arithmetic_is_exact(case):
    assert gamma(case[0]).expr == case[1]


@seeded
@given(st.text(st.characters(exclude_characters="\n", exclude_categories=["Cs"])))
def test_any_text_can_be_quoted(key):
    spec = f'coupling {{ data = file("d"), x0 = gaussian, x1 = field({quoted(key)}) }}'
    assert program(spec).one(Coupling).x1[0].key == key


_WORDS = "schedule sampler space covariance training coupling extends steps allow x1 field observe auto true"
_MARKS = """{ } ( ) [ ] , = ∝ + - * / ^ ² : t k γ(t) ε θ'(t) C Δ D box sqrt log min sum f f' 0 1 0.5 "a" """
_PIECES = f"{_WORDS} {_MARKS}".split()


@seeded
@given(
    st.lists(st.sampled_from([*_PIECES, "\n"]), max_size=14),
    st.sampled_from(["", "schedule { γ(t) =", "space { D ="]),
)
def test_any_tokens_give_diagnostics_not_exceptions(tokens, start):
    text = " ".join([start, *tokens, "}" * bool(start)])
    resolved, findings = compiler.check(Source("a.hsi", text))
    assert (resolved is None) == findings.failed
    assert all(0 <= d.span.start <= d.span.end <= len(d.span.source.text) for d in findings.diagnostics)
