"""Reading a command's value, and writing the log, the ledger and the chart."""

import pytest
from experiment_lab import lab_fixture  # noqa: F401

from harness.sandbox.processes import Finished
from tools.keep_discard.command_metric import MetricCommand, _read
from tools.keep_discard.records import Record
from tools.keep_discard.settings import MeasureError, Settings


def value_of(stdout, stderr="", is_training=True):
    command = MetricCommand("loss", "train", 60, is_training)
    return command.interpret(Finished(0, stdout, errors=stderr), "", "").value


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(
    "stdout, stderr, value",
    [
        ("loss: 1.0\n", "loss: 0.5\n", 1.0),
        ("all done\n", "loss: 0.5\n", 0.5),
        ("METRIC loss=0.25\n", "", 0.25),
        ("METRIC time=3 loss=0.25 size=9\nMETRIC val_loss=7\n", "", 0.25),
        ("loss: 3\rloss = 2e-1\n", "", 0.2),
    ],
)
def test_stdout_decides_and_stderr_counts_only_without_it(stdout, stderr, value, is_training):
    assert value_of(stdout, stderr, is_training) == value


def test_stderr_cannot_stand_in_for_a_bad_value_on_stdout():
    with pytest.raises(MeasureError, match="no value for loss in 'diverged'"):
        value_of("loss: diverged\n", "loss: 0.5\n")


def test_only_the_end_of_a_huge_log_is_read(tmp_path):
    with (tmp_path / "log").open("wb") as log:
        log.seek(200_000_000)
        log.write(b"\nloss: 0.5\n")
    text = _read(tmp_path / "log")
    assert (len(text), text[-10:]) == (50_000_000, "loss: 0.5\n")


def test_the_log_of_a_run_is_whole(lab):
    lab.file("measure.sh", "seq 100000; cat value.txt")
    lab.run()
    numbers = "".join(f"{number}\n" for number in range(1, 100_001))
    assert numbers in (lab.output / "baseline/run.log").read_text()


def test_a_results_file_with_the_users_own_columns_is_left_alone(lab):
    lab.file("results.tsv", "day\tscore\nMonday\t3\n")
    assert lab.run(5).code == 0 and lab.read("results.tsv") == "day\tscore\nMonday\t3\n"
    lab.run(11)
    assert lab.read("results.harness.tsv").count("\n") == 5 and "- keep: My" in lab.prompt(1)


def night(*values):
    baseline = Record(0, "a", value=1.0, groups=[[0.99, 1.0, 1.01]])
    records = [baseline]
    for number, value in enumerate(values, 1):
        decision = "keep" if value < 0.98 else "discard"
        records.append(Record(number, "a", decision, value=value, groups=baseline.groups))
    return records


@pytest.mark.parametrize(
    "values, far_out",
    [([14.8], [14.8]), ([1.02, 14.8, 0.97, 1.05], [14.8]), ([1.05, 0.01], []), ([2, 3, 4], [])],
)
def test_only_a_discard_far_from_the_rest_is_off_the_charts_scale(values, far_out):
    from tools.keep_discard import chart

    assert [record.value for record in chart.outliers(night(*values))] == far_out


def test_an_outlier_is_marked_at_the_edge_and_leaves_the_scale_alone(tmp_path, monkeypatch):
    from tools.keep_discard import chart

    figures = []
    monkeypatch.setattr(chart.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    chart.draw(tmp_path / "chart.png", Settings(tmp_path, (), tmp_path), night(1.02, 14.8, 0.97))
    [axes] = figures[0].axes
    assert axes.get_ylim()[1] < 1.1 and "  14.8" in [text.get_text() for text in axes.texts]
