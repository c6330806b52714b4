"""Which of a tool's arguments are paths."""

import pytest
from scripted import call

from harness.formats import schemas

PICK = """
NAME = "pick"
DESCRIPTION = "Pick a value."
PARAMETERS = {{"type": "object", "properties": {{"{name}": {{"type": "string"}}}}}}
READ_ONLY = True

def execute({name}):
    return {name}
"""


def pick(project, name, value, **settings):
    project.write("tools/pick.py", PICK.format(name=name))
    project.configure(tools={"pick": settings})
    project.run(call("pick", {name: value}), "Done.")
    return project.server.results()[0]


@pytest.mark.parametrize(
    "name, value",
    [("json_path", "$.items[0]"), ("json_path", "items.0"), ("nodePath", "ul/li[2]")],
)
def test_what_may_be_no_files_path_is_refused_with_a_cure_that_works(project, name, value):
    assert "tools.pick.paths: []" in pick(project, name, value)
    assert project.statuses() == ["invalid"]
    assert pick(project, name, value, paths=[]) == value


@pytest.mark.parametrize(
    "name, value",
    [("json_path", "data.json"), ("invoice_path", "May (2)/a"), ("file_path", "[id]/$page.tsx")],
)
def test_a_files_path_arrives_as_an_absolute_one(project, name, value):
    assert pick(project, name, value) == str(project.workspace / value)


def test_a_walk_takes_no_data_for_a_schema():
    data = {"x-path": True, "properties": {"path": {}}}
    schema = {"properties": {"x-path": {"default": data}}}
    assert schemas.without_marks(schema) == schema and not schemas.declares_a_path(schema)
    nested = {"properties": {"all": {"items": {"properties": {"path": True}}}}}
    assert schemas.declares_a_path(nested)
    assert not schemas.declares_a_path(schemas.with_paths("tool", nested, []))
