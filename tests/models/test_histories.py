"""A history is valid for whichever model gets it. The providers are strict, scripted stand-ins."""

import itertools
import random

import pytest
from conftest import KEY
from strict_providers import StrictProviders

MODELS = {
    "openai": "gpt-4o-mini",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-flash-latest",
    "deepseek": "deepseek-flash",
    "openrouter": "anthropic/claude-haiku-4.5",
}
FILES = 40


@pytest.fixture(autouse=True)
def reading(project, server):
    project.write(".env", "".join(f"{provider.upper()}_API_KEY={KEY}\n" for provider in MODELS))
    project.task("The one task.", allowed_tools=["read_file"])
    for number in range(FILES):
        project.write(f"workspace/{number}", f"file {number} " * 250)


def use(project, provider, more_calls=100, **settings):
    """Name the model for the next command, and let that make so many calls."""
    address = project.server.url.removesuffix("/v1" if provider == "anthropic" else "?")
    model = {"provider": provider, "name": MODELS[provider], "api_base": address, **settings}
    project.configure(model=model)
    project.configure(budget={"max_llm_calls": len(project.server.requests) + more_calls})


def playing(server, replies):
    providers = StrictProviders(server, iter(replies).__next__)
    server.play(providers)
    return providers


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_replies_messages_cuts_and_models_is_accepted(project, server, seed):
    chance, paths = random.Random(seed), itertools.cycle(map(str, range(FILES)))

    def replies():
        while True:
            if chance.random() < 0.15:
                yield ""
            count = chance.choice([0, 1, 1, 1, 2, 3])
            yield list(itertools.islice(paths, count)) or "Done."

    providers = playing(server, replies())
    provider, command = list(MODELS)[seed % len(MODELS)], ["run", "task.md"]
    for turn in range(12):
        settings = {"context_tokens": 6_000, "stream": chance.random() < 0.5}
        use(project, provider, more_calls=chance.randint(1, 6), **settings)
        ran = project.cli(*command)
        assert not providers.refusals and ran.code in (0, 3), ran.err
        assert "The one task." in str(server.requests[-1])
        command = ["resume"] if ran.code and chance.random() < 0.6 else ["say", f"Also {turn}."]
        if chance.random() < 0.4:
            provider = chance.choice(list(MODELS))
    assert project.events("compaction") and not project.events("model_error")
    assert len({event["model"] for event in project.events("conversation")}) > 1
    assert project.cli("replay").code == 0


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "deepseek", "openrouter"])
def test_thinking_goes_back_before_and_after_a_compaction(project, server, provider, stream):
    providers = playing(server, [[f"{number}"] for number in range(FILES)])
    use(project, provider, more_calls=2, context_tokens=9_000)
    project.run()
    assert providers.thoughts_returned == 1
    while not project.events("compaction"):
        use(project, provider, more_calls=1)
        assert project.cli("resume").code == 3
    providers.thoughts_returned = 0
    use(project, provider, more_calls=2)
    project.cli("resume")
    assert providers.thoughts_returned and not providers.refusals


def test_a_say_to_deepseek_keeps_the_earlier_steps(project, server):
    providers = playing(server, [["0"], ["1"], "Done."])
    use(project, "deepseek", more_calls=2)
    assert project.run().code == 3
    use(project, "deepseek")
    assert project.cli("say", "Go on.").code == 0 and not providers.refusals
    assert len(server.results()) == 2 and "without an answer" in str(server.requests[-1])


def test_openai_takes_over_from_gemini_whose_ids_are_long(project, server):
    providers = playing(server, [["0", "1"], "Done."])
    use(project, "gemini")
    project.configure(budget={"max_tool_calls": 1})  # So one call is still open at the change.
    assert project.run().code == 3 and len(project.events("tool_call")[0]["id"]) > 200
    use(project, "openai")
    project.configure(budget={"max_tool_calls": 9})
    assert project.cli("resume").code == 0 and not providers.refusals
    assert len(server.results()) == 2
