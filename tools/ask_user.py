"""Ask the user. At a terminal they answer at once, and otherwise the run waits for `say`."""

from harness import Context

NAME = "ask_user"
DESCRIPTION = "Ask the user something that only they can tell you."
PARAMETERS = {
    "type": "object",
    "properties": {"question": {"type": "string", "minLength": 1}},
    "required": ["question"],
}
READ_ONLY = True
REPEATABLE = True  # After the wait, the call runs again and finds the answer.


def execute(context: Context, question: str) -> str:
    return context.ask(question)
