"""Prove that the gates and the metric measure the checkout in which they run.

The editable files are broken on purpose in a spare checkout. A command that neither fails nor
reads them is looking at something else, such as an installed copy, so its verdicts would be wrong.
"""

import re
from dataclasses import replace
from pathlib import Path
from statistics import mean

from harness.errors import InputError
from harness.runs.judges import is_test

from . import hidden, noise
from .records import Discard, Record
from .settings import Gate, Metric, Settings
from .worker import LINKED_DATA_CURE, Worker

BROKEN = ")] This file is broken on purpose, to see whether the commands notice. [(\n"
TEST_GATES = ("test", "no_regression")
COMPILED = (".c", ".cc", ".cpp", ".cu", ".f90", ".pyx", ".rs")
MAX_SEARCHED_BYTES = 1_000_000
CURE = (
    "It must use the files in the folder where it runs, and not an installed copy, a running"
    " server or an absolute path. Use relative paths, install the project with `pip install -e`"
    " before the run, or install bubblewrap, which mounts each candidate in the"
    " workspace's place. If the command is right as it is, set `probe: false` in eara.yaml"
)


class Probe:
    def __init__(self, worker: Worker, baseline: Record, artifacts: Path) -> None:
        self._study = worker.study
        self._worker = worker
        self._baseline = baseline
        checkout = worker.check_out(baseline.commit, artifacts, spare="probe")
        self._checkout = replace(checkout, version="broken")
        folder = checkout.folder
        names = worker.study.repository.files(baseline.commit)
        self._files = [folder / name for name in names if not (folder / name).is_symlink()]
        self._files = [file for file in self._files if file.is_file()]
        self._broken = _files_to_break(worker.study.settings, folder, self._files)
        self._sees_reads = hidden.are_recorded(folder.parent)

    def run(self) -> None:
        """Raise InputError if a command measures something else. Warn if that is only possible."""
        if not self._broken:
            return
        self._study.context.progress("checking that the commands notice broken files")
        self._worker.linked_changes(expected=[])
        for file in self._broken:
            file.write_text(BROKEN)
        # Leave the build out at first. A command that works without it uses something that was
        # built or installed elsewhere, which the candidate and the incumbent would share.
        self._try_commands("unbuilt")
        builds = [gate for gate in self._study.settings.gates if gate.name == "build"]
        if builds and self._checkout.run_gate(builds[0], "broken").code == 0:
            self._try_commands("built")
        if not builds:
            self._warn_of_unbuilt_sources()
        touched = self._worker.linked_changes(self._baseline.linked_outputs)
        if touched:
            problem = f"with other editable files, the commands change the linked {touched[0]}"
            raise InputError(f"{problem}; {LINKED_DATA_CURE}")

    def _warn_of_unbuilt_sources(self) -> None:
        """Broken Python fails a command, even if the extension that it loads is never rebuilt."""
        compiled = [file.name for file in self._broken if file.suffix in COMPILED]
        if compiled and any(file.suffix == ".py" for file in self._broken):
            self._study.context.warn(
                f"{compiled[0]} is editable, but there is no `build` gate; unless the commands"
                " compile it themselves, a change to it is neither tested nor measured"
            )

    def _try_commands(self, stage: str) -> None:
        settings = self._study.settings
        if settings.metric:
            self._try_metric("metric", settings.metric, self._baseline.groups[0], stage)
        if settings.holdout:
            self._try_metric("holdout", settings.holdout, self._baseline.holdout, stage)
        for gate in settings.gates:
            if gate.required and gate.name not in ("build", "lint"):
                self._try_gate(gate, stage)

    def _try_metric(self, role: str, metric: Metric, known: list[float], stage: str) -> None:
        self._checkout.clean()
        hidden.mark_unread(self._files)
        try:
            value = self._checkout.measure(metric, f"{stage}-{role}").value
        except Discard:
            return
        if _is_another_value(value, known):
            return
        command = (self._study.settings.config.get(role) or {}).get("command", role)
        finding = f"the {role} `{command}` gives {value:.6g} even with {self._what_is_broken()}"
        if not self._read_a_broken_file():
            raise InputError(f"{finding}, so it measures something else. {CURE}")
        self._study.context.warn(f"{finding}, though it reads them; is that its worst value?")

    def _try_gate(self, gate: Gate, stage: str) -> None:
        self._checkout.clean()
        hidden.mark_unread(self._files)
        if self._checkout.run_gate(gate, stage).code != 0:
            return
        finding = f"the gate {gate.name} `{gate.command}` passes even with {self._what_is_broken()}"
        is_here = self._read_a_broken_file() or self._imported_their_package()
        if not is_here and self._refers_to_the_code(gate):
            raise InputError(f"{finding}, so it tests something else. {CURE}")
        if gate.name in TEST_GATES:
            cure = "have it test those files, in the folder where it runs"
            self._study.context.warn(f"{finding}, so it cannot catch a wrong change; {cure}")

    def _read_a_broken_file(self) -> bool:
        return self._sees_reads and any(hidden.was_read(file) for file in self._broken)

    def _imported_their_package(self) -> bool:
        """If so, the gate does use this checkout, and only has no test of the broken files."""
        for file in self._broken:
            for parent in file.relative_to(self._checkout.folder).parents:
                init = self._checkout.folder / parent / "__init__.py"
                if self._sees_reads and init.is_file() and hidden.was_read(init):
                    return True
        return False

    def _refers_to_the_code(self, gate: Gate) -> bool:
        """Do the gate's command or files import the editable code, or name the user's folder?

        If not, the gate may simply be about something else, such as free disk space.
        """
        folder = self._checkout.folder
        modules: set[str] = set()
        for file in self._broken:
            if file.suffix == ".py":
                modules.update(file.relative_to(folder).with_suffix("").parts)
        clues = [re.escape(f"{self._study.settings.source}/")]
        for module in modules:
            clues.append(rf"(\b(import|from)|\s-m)\s+{re.escape(module)}\b")

        texts = [gate.command]
        for file in self._files:
            name = str(file.relative_to(folder))
            if self._sees_reads:
                was_used = hidden.was_read(file)
            else:
                was_used = name in gate.command or (gate.name in TEST_GATES and is_test(name))
            if was_used and file.is_file() and file.stat().st_size < MAX_SEARCHED_BYTES:
                texts.append(file.read_text("utf-8", errors="replace"))
        return re.search("|".join(clues), "\n".join(texts)) is not None

    def _what_is_broken(self) -> str:
        names = [str(file.relative_to(self._checkout.folder)) for file in self._broken[:3]]
        if len(self._broken) > len(names):
            names.append("the other editable files")
        return f"{', '.join(names)} broken on purpose"


def _files_to_break(settings: Settings, folder: Path, files: list[Path]) -> list[Path]:
    """Choose the editable files. Tests stay whole, or they would fail whatever they import."""
    names = [str(file.relative_to(folder)) for file in files]
    editable = [name for name in names if settings.may_change(name)]
    code = [name for name in editable if not is_test(name)]
    return [folder / name for name in code or editable]


def _is_another_value(value: float, known: list[float]) -> bool:
    """Is the value so far from the baseline's that noise cannot explain it?"""
    distance = abs(value - mean(known))
    if len(known) > 1 and not noise.is_noisy(known):
        return distance > 0
    return distance > max(10 * noise.sigma([known]), abs(mean(known)) * 0.9)
