"""A user's driver, which leans on all that the release offered to one."""

from harness import ToolError

NAME = "stocktake"
DESCRIPTION = "Count the stock."
PARAMETERS = {
    "type": "object",
    "properties": {
        "shelf": {"type": "string", "default": "shelf"},
        "max_items": {"type": "integer"},
        "label": {"type": "array", "items": {"type": "string"}},
        "loud": {"type": "boolean"},
    },
}
DRIVER_ONLY = True
RISK = "high"


def check(plan, **arguments):
    if arguments.get("max_items", 1) < 1:
        raise ToolError("count at least one item")
    shelf = plan.workspace.root / arguments["shelf"]
    plan.need(None if shelf.is_dir() else f"there is no {shelf.name} to count")
    plan.warnings.append("the scales are old")
    return [f"counts {shelf}", f"prices from {plan.project.path('prices.csv')}", f"goal: {plan.task.text}"]


def preview(context, shelf, **arguments):
    return f"Count {context.name(shelf)}?"


def execute(context, shelf, **arguments):
    context.log("attempt", number=len(context.logged("attempt")) + 1)
    context.progress("counting the shelf")
    context.deadline.sleep(0.01)
    clerk = context.conversation("clerk", system="You are a clerk.", model="openai/clerk", tools=["read_file"])
    try:
        outside = str(context.resolve("../outside.md", write=True))
    except ToolError:
        outside = "refused"
    done = context.shell("cat shelf/tea.txt; exit 3", 30)
    code = context.secret("TILL_TOKEN")
    seen = {
        "arguments": arguments,
        "workspace": str(context.workspace),
        "goal": context.goal.strip(),
        "resolve": str(context.resolve("stock.md", write=True)),
        "outside": outside,
        "files": sorted(context.name(file) for file in context.files(shelf)),
        "read": context.read(f"{shelf}/tea.txt"),
        "call": context.call("read_file", path=f"{shelf}/rice.txt"),
        "ask": clerk.ask("How much tea?", timeout=60),
        "shell": [done.code, done.output.strip()],
        "late": context.shell("sleep 30", 0.05).code,
        "secret": [code[::-1], context.secret("NO_SUCH_NAME")],
        "cleaned": code not in context.run.secrets.clean(f"the code is {code}"),
        "logged": context.logged("attempt"),
    }
    context.write("stock.md", "tea and rice\n")
    context.report("Stock", "Two kinds of **goods**.")
    return seen
