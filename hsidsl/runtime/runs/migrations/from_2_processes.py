"""Format 2 to 3, for processes."""

from hsidsl.runtime.runs.migrations.contents import UNKNOWN, Contents


def migrate(contents: Contents) -> None:
    settings = contents.record["settings"]
    # Its method was the runtime's own, and could not be edited.
    functions = ["step", "weight", "loss", "adjoint" if "Y" in settings else "score_lemma"]
    functions += ["learned_weight"] * (settings["weight"] == "learned")
    functions += ["great_circle"] * settings["process"].get("sphere", False)
    settings["functions"] = dict.fromkeys(functions, "as compiled")
    if "bridge" in settings["process"]:
        # That digest followed the order of the bridge's tensors. The importance weights suit any bridge.
        settings["process"]["bridge"] = UNKNOWN
    if "Y" in settings:
        contents.record["choices"] = {"steps": settings["process"]["steps"], "guide": "brownian"}
    contents.record["unstored"] = ["statistics"]  # they were simulated whenever it was opened
