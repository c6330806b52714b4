"""`batch`: many runs, and their pass rates."""

import json
import os
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from harness.cli import dry_run, flags, launch, trust
from harness.cli.main import command_for
from harness.cli.process import stdout_kept_clear
from harness.errors import InputError
from harness.events import ending_of
from harness.extras.batch import report
from harness.extras.batch.attempt import tools_of_an_item
from harness.extras.batch.items import Batch
from harness.extras.batch.mode import BatchSupervisor, saved_inputs
from harness.extras.batch.results import FIRST, Results
from harness.extras.batch.spec import Spec
from harness.runs.options import Origin
from harness.runs.recorded import RecordedRun
from harness.text import dollars, one_line, printable


def main(args: Namespace) -> int:
    if any(count is not None and count < 1 for count in (args.repeats, args.attempts, args.jobs)):
        raise InputError("--repeats, --attempts and -j must be at least 1")
    if args.scheduler is not None:
        from harness.extras.cluster import check_address

        check_address(args.scheduler)
    cap = None if args.max_cost is None else flags.dollars(args.max_cost)
    if not all(map(str.strip, args.check)):
        raise InputError("--check needs a value")
    spec = Spec(
        tasks=args.tasks,
        models=args.model,
        repeats=args.repeats,
        jobs=args.jobs,
        max_cost=cap,
        scheduler=args.scheduler,
        apply=args.apply,
        settings=args.settings,
        workspace=args.workspace and str(Path(args.workspace).expanduser().resolve()),
        inputs=args.inputs and str(Path(args.inputs).resolve()),
        params=flags.parameters(args.var),
        checks=[check.strip() for check in args.check],
        attempts=args.attempts or Spec.attempts,
    )
    for task in args.tasks:
        trust.ask_if_needed(args.config, task)
    with stdout_kept_clear():  # A tool file may print as it is imported.
        batch = Batch(spec, args.config, os.environ, args.dry_run)
    if args.inputs is not None:
        batch.take_inputs(Path(args.inputs))
    elif args.each is not None:
        batch.take_files(args.each)
    else:
        batch.take_rows([{}], "with no --inputs or --each")
    if args.dry_run:
        return _show_plan(batch, args.json)
    return _run(args, batch, None)


def resume(args: Namespace, run: RecordedRun) -> int:
    """Go on with the same inputs, under today's tasks and config."""
    header = run.as_given()
    spec = Spec(**header["batch"])
    spec = replace(spec, apply=spec.apply or args.apply, settings=spec.settings + args.settings)
    if args.max_cost is not None:
        spec = replace(spec, max_cost=flags.dollars(args.max_cost))
    config, origin = args.config and Path(args.config).absolute(), Origin.of_run(header)
    os.chdir(header["cwd"] if os.path.isdir(header["cwd"]) else origin.config.parent)
    with stdout_kept_clear():
        batch = Batch(spec, config, os.environ, origin=origin)
    if str(batch.first.workspace.root) != header["workspace"]["root"]:
        raise InputError(
            f"the batch began in {header['workspace']['root']}, and its workspace would now be"
            f" {batch.first.workspace.root}; put that setting back, or start a new batch"
        )
    batch.take_rows(saved_inputs(run.folder), "the batch's inputs")
    return _run(args, batch, run.folder)


def _run(args: Namespace, batch: Batch, resumed: Path | None) -> int:
    supervisor = BatchSupervisor(batch)
    events = launch.in_foreground(args, supervisor.plan(), resumed, bool(resumed), supervisor)
    _show_results(args, Results(resumed or batch.first.project.logs / events[0]["run"], events))
    return ending_of(events)["exit_code"]


def _show_results(args: Namespace, results: Results) -> None:
    notes = [f"report: {os.path.relpath(results.header['report'])}"]
    if any(record["held_up_by"] for record in results.records):
        words = ["resume", results.folder.name]
        if any(record["held_up_by"] == "allowance" for record in results.records):
            words += ["--max-cost", "MORE"]
        command = command_for(words, results.header["config_file"], args.yes)
        notes.append(f"to run the items that have no result, run: {command}")
    print(printable("\n".join(notes)), file=sys.stderr)
    if args.json:
        print(json.dumps(results.as_json()))
        return
    for model in map(results.of_model, results.by_model):
        share = f"{model['done']} of {model['total']} done, {report.rate_in_words(model)}"
        first = f"{report.rate_in_words(model, FIRST)} at the first answer"
        print(f"{one_line(model['model'])}: {share}; {first}; cost {dollars(model['cost_usd'])}")
    for line in report.comparisons(results):
        print(one_line(line, 400))


def _show_plan(batch: Batch, as_json: bool) -> int:
    spec = batch.spec
    for warning in batch.first.secrets.redact(batch.warnings()):
        print(f"warning: {one_line(warning, 600)}", file=sys.stderr)
    if as_json:
        items = []
        for item in batch.items():
            about = {"task": item.task, "input": batch.rows[item.row], "repeat": item.repeat}
            nothing_yet = {"outcome": "dry_run", "run": None, "usage": None}
            items.append({**about, "model": batch.plan_of(item).model.label, **nothing_yet})
        result = {"batch": None, "report": None, "items": items, "models": []}
        print(json.dumps(batch.first.secrets.redact(result)))
        return 0
    factors = f"{len(spec.tasks)} tasks, {len(batch.rows)} inputs, {len(spec.models) or 1} models"
    print(f"Batch: {len(batch.items())} items, from {factors} and {spec.repeats} repeats")
    print(f"Cap over all items: {'none' if spec.max_cost is None else dollars(spec.max_cost)}")
    print(f"Answers that an item may give: {spec.attempts}")
    for plan in batch.plans.values():
        print()
        dry_run.show(replace(plan, warnings=[], allowed=tools_of_an_item(plan)), as_json=False)
    return 0
