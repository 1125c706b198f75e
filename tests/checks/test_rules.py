"""Diagnostics, waivers, and the rules that the labelled cases do not reach."""

import pytest
from checks.checking import diagnostics_of, program_of, verdicts_of

from hsidsl.checks import check
from hsidsl.diagnostics import Verdict

SQUARE_ROOT = "b = 0.01\nschedule { γ(t) = sqrt(b*t*(1 - t)) }\n"
LOPSIDED = (
    "schedule { γ(t) = sqrt(t)*(1 - t)^0.75 }\nbridge there { given = x0 }\nbridge back { given = x1 }\n"
)


def test_an_unbounded_drift_shows_both_places_its_growth_and_two_cures():
    (found,) = diagnostics_of(SQUARE_ROOT + "sampler ode { ε = 0, θ'(t) ∝ 1 - t, solver = em2 }")
    assert found.message == "the drift of sampler `ode` is unbounded as t → 0"
    assert found.span.text == "θ'(t) ∝ 1 - t"
    assert [(each.span.line, each.message) for each in found.related] == [
        (2, "c(t) = γ' - ε/γ grows like 1/sqrt(t)")
    ]
    assert found.help == "write θ'(t) ∝ t*(1 - t), or set ε = b/2, which cancels this singularity"


def test_each_bridge_is_judged_on_its_own_orientation():
    text = LOPSIDED + "sampler s { ε = 1, θ'(t) ∝ t*(1 - t)^3, solver = heun }"
    verdicts, (found,) = check(program_of(text))
    assert Verdict("time_change_bounded", "sampler s, bridge there", "proved") in verdicts
    assert Verdict("time_change_bounded", "sampler s, bridge back", "refuted") in verdicts
    assert "`back`" in found.message
    assert found.help == "write θ'(t) ∝ t^3*(1 - t)^3"


def test_the_exponential_solver_is_exempt_from_boundedness_only():
    assert not diagnostics_of("sampler s { ε = 1, θ'(t) ∝ 1, solver = exponential }")
    assert (
        verdicts_of("sampler s { θ'(t) ∝ t - 0.25, solver = exponential }")["time_change_monotone"]
        == "refuted"
    )


@pytest.mark.parametrize("rate", ["θ' = auto, ", ""])
@pytest.mark.parametrize(
    ("gamma", "epsilon", "verdict"),
    [
        ("(t*(1 - t))^0.999", 1, "proved"),
        ("(t*(1 - t))^0.1", 0, "proved"),
        ("t*(1 - t)", 0, "proved"),
        ("t*(1 - t)", 1e-9, "refuted"),
    ],
)
def test_the_automatic_time_change_works_exactly_when_c_is_integrable(rate, gamma, epsilon, verdict):
    text = f"schedule {{ γ(t) = {gamma} }}\nsampler s {{ {rate}ε = {epsilon}, solver = euler }}"
    assert verdicts_of(text)["time_change_bounded"] == verdict


def test_one_run_shows_every_fault_and_a_warning_stays_a_warning():
    text = "schedule { α(t) = 1 - 2*t, β(t) = sqrt(t), γ(t) = (t*(1 - t))^0.3 }\nsampler s { ε = -1 }"
    assert {(each.rule, each.severity) for each in diagnostics_of(text)} == {
        ("boundary", "error"),
        ("nonnegative", "error"),
        ("smooth", "error"),
        ("gamma_product", "warning"),
        ("epsilon_nonnegative", "error"),
    }


@pytest.mark.parametrize(
    "beta",
    ["sqrt(t - 2)^2 + 2", "t + 0*log(-t)", "t*exp(log(t - 0.5))/(t - 0.5)", "t + 0/(t - t)", "t + sqrt(-1)"],
)
def test_defined_judges_the_formula_as_written_and_is_reported_alone(beta):
    assert [each.rule for each in diagnostics_of(f"schedule {{ β(t) = {beta} }}")] == ["defined"]


def test_waiving_defined_does_not_pass_the_rules_that_it_blocks():
    found = diagnostics_of("schedule { γ(t) = sqrt(t*(0.5 - t)), allow = [defined] }")
    assert {"boundary", "gamma_positive"} <= {each.rule for each in found}


def test_a_waiver_silences_its_own_rule_in_its_own_block_and_is_recorded():
    verdicts, found = check(program_of("schedule { γ(t) = t*(1 - t), allow = [gamma_integrable, smooth] }"))
    assert not found
    assert [each for each in verdicts if each.waived] == [
        Verdict("gamma_integrable", "schedule", "refuted", True)
    ]
    (found,) = diagnostics_of("schedule { γ(t) = t*(1 - t) }\ntraining { allow = [gamma_integrable] }")
    assert "ε = 0" in found.help


def test_a_misspelt_waiver_is_an_error():
    (found,) = diagnostics_of("schedule { allow = [gama_integrable] }")
    assert (found.severity, found.help) == ("error", "did you mean `gamma_integrable`?")


def test_undecided_fails_with_labelled_evidence_and_its_waiver():
    (found,) = diagnostics_of(
        "training { objective = velocity_denoiser, weight(t) = 1.5 + sin(1/t) + sin(1/t^2)*sin(1/t)^2/2 + t }"
    )
    assert (found.rule, found.severity) == ("weight_positive", "error")
    assert "Numerical evidence, not a proof" in found.message
    assert "`allow = [weight_positive]` to `training`" in found.help


def test_a_rounded_pi_is_cured_by_pi():
    (found,) = diagnostics_of("schedule { α(t) = cos(3.1415*t/2) }")
    assert found.help == "write α(t) = cos(pi*t/2)"


@pytest.mark.parametrize(
    ("domain", "verdict"),
    [
        ("box(8, 8)", "refuted"),
        ("box(8, 8, basis = dirichlet)", "proved"),
        ("box(8, basis = dirichlet) × torus(8)", "proved"),
    ],
)
def test_the_constant_mode_counts_unless_an_axis_is_dirichlet(domain, verdict):
    assert verdicts_of(f"space {{ D = {domain} }}\ncovariance {{ C = (-Δ)^(-2) }}")["trace_class"] == verdict


@pytest.mark.parametrize(("length", "verdict"), [("1", "proved"), ("pi", "refuted")])
def test_the_modes_follow_the_length_of_the_sides(length, verdict):
    text = f"space {{ D = box(8, length = {length}) }}\ncovariance {{ spectrum(k) = (k - 5)^2*exp(-k) }}"
    assert verdicts_of(text)["positive_definite"] == verdict


@pytest.mark.parametrize(("power", "verdict"), [(4, "proved"), (2, "undecided"), (1, "refuted")])
def test_without_a_space_a_verdict_must_hold_in_every_dimension(power, verdict):
    assert verdicts_of(f"covariance {{ spectrum(k) = (1 + k)^(-{power}) }}")["trace_class"] == verdict


@pytest.mark.parametrize(
    ("space", "coupling", "verdict"),
    [
        ("D = box(8)", 'data = darcy_2d, x0 = field("permeability"), x1 = field("pressure")', "refuted"),
        ("D = box(8)", 'data = file("a"), x0 = gaussian, x1 = field("u", axes = [sample, x, y])', "refuted"),
        ("D = box(8)", 'data = file("a"), x0 = field("p", axes = [sample]), x1 = field("u")', "proved"),
        (
            "D = box(8, 8)",
            'data = file("a"), x0 = observe(x1, sensors = [[0.5]]), x1 = field("u")',
            "refuted",
        ),
        (
            "D = box(8), H = L2(D)",
            'data = file("a"), x0 = field("a"), x1 = [field("u"), field("v")]',
            "proved",
        ),
        (
            "D = box(8), H = L2(D)",
            'data = file("a"), x0 = field("a", axes = [sample, x]), x1 = [field("u"), field("v")]',
            "refuted",
        ),
    ],
)
def test_fields_must_fit_the_space(space, coupling, verdict):
    assert verdicts_of(f"space {{ {space} }}\ncoupling {{ {coupling} }}")["spaces_agree"] == verdict


@pytest.mark.parametrize(
    "more, rule, verdict",
    [
        ("coupling { x0 = observe(x1, sensors = [[-7, 300]]) }", "spaces_agree", "proved"),
        ('coupling { x0 = field("a", axes = [point, sample]) }', "spaces_agree", "proved"),
        ('coupling { x0 = field("a", axes = [x, sample]) }', "spaces_agree", "refuted"),
        ("coupling { x0 = observe(x1, stride = 2) }", "spaces_agree", "refuted"),
        ("bridge { type = marginal }", "spaces_agree", "proved"),
        ("network { type = fno }", "spaces_agree", "refuted"),
        ("covariance { C = (1 - Δ)^(-1) }", "trace_class", "refuted"),
        ("covariance { C = (1 - Δ)^(-1.01) }", "trace_class", "proved"),
    ],
)
def test_the_rules_on_a_mesh(more, rule, verdict):
    base = 'space { D = mesh(2) }\ncoupling { data = file("a"), x1 = field("u") }\n'
    source = 'coupling { x0 = field("a") }\n' * ("x0" not in more)
    assert verdicts_of(base + source + more)[rule] == verdict


@pytest.mark.parametrize("sensor, verdict", [("[3, 0]", "proved"), ("[0.7, 2.7]", "refuted")])
def test_sensors_must_lie_in_the_space(sensor, verdict):
    coupling = f'data = file("a"), x0 = observe(x1, sensors = [{sensor}]), x1 = field("u")'
    spec = f"space {{ D = box(9, 9, length = [3, 1]) }}\ncoupling {{ {coupling} }}"
    assert verdicts_of(spec)["spaces_agree"] == verdict
