"""Each guide runs as it is written, but for its sizes."""

import re
import runpy

import pytest
from language.reading import ROOT

GUIDES = runpy.run_path(str(ROOT / "scripts/guides.py"))
BRIEFLY = " --set training.steps=3 --set network.width=8 --cases 2 --draws 2"
SMALLER = {
    "pumping.hsi": "pumping.hsi --set coupling.data=darcy_1d(100)",
    "range(100)": "range(2)",
    "sensors.hsi": "sensors.hsi --set coupling.data=darcy_1d(300)",
    "10_000": "300",
    "size=(100, 40)": "size=(6, 40)",
    "range(1500)": "range(700)",
    "steps = 200": "steps = 3",
    "problems.py specs/blobs.npz": "problems.py specs/blobs.npz 30",
    "--draws 1000": "--draws 20",
}


def smaller(code):
    for large, small in SMALLER.items():
        code = code.replace(large, small)
    if "two_routes.hsi" in code:
        return code + " --set training.steps=3 --draws 200"
    return code + BRIEFLY * code.startswith("hsidsl run")


def statements(spec):
    return [line.strip() for line in spec.splitlines() if line.strip() and not line.startswith("#")]


@pytest.mark.usefixtures("rough_step_error")
@pytest.mark.parametrize("guide", GUIDES["GUIDES"], ids=lambda guide: guide.stem)
def test_a_guide_runs_the_spec_that_it_shows(guide, tmp_path, monkeypatch):
    (name,) = re.findall(r"hsidsl run specs/(\w+)", guide.read_text(encoding="utf-8"))
    (shown,) = [text for language, text in GUIDES["blocks"](guide) if language == "hsi"]
    assert set(statements(shown)) <= set(statements((ROOT / f"specs/{name}.hsi").read_text(encoding="utf-8")))
    monkeypatch.chdir(tmp_path)
    GUIDES["follow"](guide, smaller)
    assert (tmp_path / "runs" / name / "report.html").is_file()


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")], ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                link
            )
