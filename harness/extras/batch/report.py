"""A batch's report, its CSV file and its chart."""

import csv
import io
import json
from collections import defaultdict
from importlib import import_module
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from statistics import fmean
from threading import Thread
from warnings import catch_warnings

from harness.events import Event, ending_of, of_type
from harness.extras.batch.results import FINAL, FIRST, Record, Results
from harness.extras.batch.statistics import pass_at_and_all, sign_test
from harness.files.writing import write_atomically
from harness.report import bullets, warnings
from harness.runs.report import files_changed
from harness.text import dollars, fenced, inline, one_line, spreadsheet_cell, table

UNFINISHED = ("interruption", "allowance")
SIGNIFICANCE = 0.05
MAX_LINKS = 20  # in one group of failures
COLUMNS = ("item", "task", "model", "repeat", "outcome", "held_up_by", "reason", "unmet")
LATER_COLUMNS = ("second_chances", "held_before", "seconds", "worker", "lost_workers", "run")


def write(results: Results, events: list[Event]) -> None:
    file = Path(results.header["report"])
    write_atomically(file.with_suffix(".csv"), _csv(results))
    ending = ending_of(events)
    parts = [f"# Batch: {ending['outcome'].replace('_', ' ')}"]
    if ending["reason"]:
        parts.append(fenced(ending["reason"]))
    parts.append(
        f"Batch {results.folder.name}: {len(results.records)} items in {events[-1]['elapsed']:.0f}"
        f" s. [One row for each item]({file.stem}.csv)."
    )
    bodies = {
        "Models": _models(results),
        "Success against cost": _chart(results, file.with_suffix(".png")),
        "Repeats": _repeats(results),
        "Do the models differ?": "\n".join(f"- {inline(line)}" for line in comparisons(results)),
        "Failures": _failures(results),
        "Failures of the service, not counted above": _held_up(results),
        "Lost workers": _lost(results),
        "Applied to the workspace": _applied(events),
        "Warnings": warnings(events),
    }
    parts += [f"## {title}\n\n{body}" for title, body in bodies.items() if body]
    write_atomically(file, ("\n\n".join(parts) + "\n").encode())


def rate_in_words(model: Record, when: str = FINAL) -> str:
    rate, low, high = (model[when + key] for key in ("rate", "low", "high"))
    return "no result" if rate is None else f"{rate:.0%} ({low:.0%} to {high:.0%})"


def _models(results: Results) -> str:
    rows = []
    for name, records in results.by_model.items():
        model = results.of_model(name)
        cost, done = model["cost_usd"], model["done"]
        each = dollars(cost / done) if cost is not None and done else "-"
        tokens = sum(record["usage"]["tokens"] for record in records)
        seconds = sum(record["seconds"] for record in records)
        share = f"{done} of {model['total']}"
        rates = [rate_in_words(model, FIRST), rate_in_words(model)]
        rows.append([name, share, *rates, dollars(cost), each, tokens, round(seconds)])
    header = ["Model", "Done", "At the first answer", "In the end"]
    notes = [table([*header, "Cost", "For each success", "Tokens", "Seconds"], rows)]
    limit = f"The limit on an item's answers was {results.spec.attempts}."
    notes.append(f"Each rate has its Wilson 95% interval. {limit}")
    rows_run = {(record["task"], record["row"]) for record in results.records}
    has_equal_rows = len(set(map(results.input_of, results.records))) < len(rows_run)
    if has_equal_rows:
        notes.append("Rows that give a task the same values count as repeats of one input.")
    if results.spec.repeats > 1 or has_equal_rows:
        notes.append("Each input counts once in a rate and its interval, with its repeats' mean.")
    unfinished = [each for each in results.records if each["held_up_by"] in UNFINISHED]
    if unfinished:
        notes.append(f"{len(unfinished)} items were not run to their end, and are not counted.")
    if any(name.startswith("scripted/") for name in results.by_model):
        notes.append("A scripted model is a stand-in, so its rate says nothing of a real model.")
    return "\n\n".join(notes)


def _repeats(results: Results) -> str:
    k = results.spec.repeats
    rows = []
    for model in results.by_model if k > 1 else []:
        inputs = [trials for trials in results.trials(model).values() if len(trials) >= k]
        if chances := pass_at_and_all(inputs, k):
            rows.append([model, len(inputs), *(f"{chance:.0%}" for chance in chances)])
    if not rows:
        return ""
    meaning = f"These are the shares of inputs that were done at least once in {k}, and every time."
    return f"{table(['Model', 'Inputs', f'pass@{k}', f'pass^{k}'], rows)}\n\n{meaning}"


def comparisons(results: Results) -> list[str]:
    """A sign test on the inputs that both ran. More pairs need more evidence (Bonferroni)."""
    pairs = list(combinations(results.by_model, 2))
    moments = {FIRST: "At the first answer"}
    if results.spec.attempts > 1:
        moments[FINAL] = "In the end"
    lines = []
    for pair in pairs:
        for when, moment in moments.items():
            lines.append(f"{moment}, {_comparison(results, pair, when, len(pairs))}.")
    return lines


def _comparison(results: Results, pair: tuple[str, str], when: str, pair_count: int) -> str:
    first, second = pair
    ours, theirs = results.trials(first, when), results.trials(second, when)
    shared = ours.keys() & theirs.keys()
    if not shared:
        return f"{first} and {second} cannot be compared: no input has a result of both"
    gaps = [fmean(ours[key]) - fmean(theirs[key]) for key in shared]
    wins, losses = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    if losses > wins:
        return _comparison(results, (second, first), when, pair_count)
    chance = min(1.0, sign_test(wins, losses) * pair_count)
    verdict = f"{first} is better than {second}"
    if chance >= SIGNIFICANCE:
        verdict = f"no difference is shown between {first} and {second}"
    our_rate, their_rate = (fmean(fmean(each[key]) for key in shared) for each in (ours, theirs))
    evidence = f"ahead on {wins} and behind on {losses} of {len(gaps)} paired inputs"
    return f"{verdict}: {our_rate:.0%} against {their_rate:.0%}, {evidence} (p = {chance:.2g})"


def _failures(results: Results) -> str:
    groups = defaultdict(list)
    for record in results.records:
        if record["held_up_by"] is None and record["outcome"] != "done":
            other = f"{record['outcome']}: {record['reason']}".replace("_", " ", 1)
            for title in [f"Unmet: {text}" for text in record["unmet"]] or [other]:
                groups[title].append(record)
    return _grouped(groups)


def _held_up(results: Results) -> str:
    groups = defaultdict(list)
    for record in results.records:
        if record["held_up_by"] not in (None, *UNFINISHED):
            groups[record["reason"]].append(record)
    return _grouped(groups)


def _lost(results: Results) -> str:
    records = [record for record in results.records if record["lost_workers"]]
    if not records:
        return ""
    text = _grouped({"Run again after a worker was lost": records})
    text += "\n\nWhat the lost attempts cost is unknown, and is not in the figures above."
    if results.spec.max_cost is not None:
        text += f" The cap counted them at {inline(dollars(results.ledger.lost_usd))}."
    return text


def _applied(events: list[Event]) -> str:
    applied = of_type(events, "applied")
    if not applied:
        return ""
    refusals = [f"item {number} was refused: {why}" for number, why in applied[-1]["refused"]]
    return "\n\n".join(filter(None, [bullets(refusals), files_changed(events)]))


def _grouped(groups: dict[str, list[Record]]) -> str:
    parts = []
    for title, records in sorted(groups.items(), key=lambda group: -len(group[1])):
        lines = [f"### {inline(title)} ({len(records)})", ""]
        for record in records[:MAX_LINKS]:
            name = f"item {record['item']}"
            link = f"[{name}]({record['run']}.md)" if record["run"] else name
            about = ", ".join([record["task"], record["model"], *record["input"].values()])
            lines.append(f"- {link}: {inline(about, 160)}")
        if len(records) > MAX_LINKS:
            lines.append(f"- and {len(records) - MAX_LINKS} more in the CSV file")
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def get_ready() -> None:
    """Import matplotlib in the background, since that takes longer than all of the report."""
    if find_spec("matplotlib"):
        Thread(target=import_module, args=["matplotlib.figure"]).start()


def _chart(results: Results, file: Path) -> str:
    models = [results.of_model(name) for name in results.by_model]
    models = [model for model in models if model["total"] and model["cost_usd"] is not None]
    if not models or not find_spec("matplotlib"):
        return ""
    write_atomically(file, _drawn(models))
    return f"![Each model's rate against its cost for an item]({file.name})"


def _drawn(models: list[Record]) -> bytes:
    """Each model's rate, with its interval, against its cost. This needs the `plot` extra."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    costs = [model["cost_usd"] / model["total"] for model in models]
    for model, cost in zip(models, costs, strict=True):
        rate = model["rate"]
        interval = [[max(0, rate - model["low"])], [max(0, model["high"] - rate)]]
        label = one_line(model["model"], 50).replace("$", r"\$")
        axes.errorbar([cost], [rate], yerr=interval, fmt="o", capsize=4, label=label, clip_on=False)
    axes.set_xlim(0, max(costs) * 1.15 or 1)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("dollars for an item")
    axes.set_ylabel("done, with its 95% interval")
    axes.grid(alpha=0.2)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    picture = io.BytesIO()
    with catch_warnings(action="ignore"):  # The font may lack a letter of a name.
        figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def _csv(results: Results) -> bytes:
    names = list(dict.fromkeys(name for row in results.rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text)
    inputs = [_cell(f"input.{name}") for name in names]
    usage_keys = list(results.records[0]["usage"])
    writer.writerow([*COLUMNS, *usage_keys, *LATER_COLUMNS, *inputs, "answer"])
    for record in results.records:
        cells = [record[key] for key in COLUMNS]
        cells += [record["usage"][key] for key in usage_keys]
        cells += [record[key] for key in LATER_COLUMNS]
        cells += [record["input"].get(name) for name in names]
        writer.writerow(map(_cell, [*cells, record["answer"]]))
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel misreads UTF-8.


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False) if value else ""
    return spreadsheet_cell(value) if isinstance(value, str) else value
