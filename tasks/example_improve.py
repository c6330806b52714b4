"""An improvement loop. Python counts the rounds and keeps the best; models write and score."""

from auto import state

GOAL = "a one-sentence description of a community garden, for a poster"
ROUNDS = 3


async def main(auto):
    auto.agent("critic", tools=[])
    # The state outlasts the run, so after `stop` and `resume` the loop goes on where it was.
    for number in range(state.get("rounds", 0) + 1, ROUNDS + 1):
        best = state.get("best") or {"text": "(none yet)", "score": -1, "advice": "(none yet)"}
        draft = await auto.remind(
            f"Write {GOAL}. Best so far: {best['text']} Advice on it: {best['advice']}",
            schema={"text": "str"},
        )
        verdict = await auto.task(
            f"Score this from 0 to 10 as {GOAL}, and give one piece of advice: {draft['text']}",
            to="critic",
            schema={"score": "float", "advice": "str"},
        )
        better = verdict["score"] > best["score"]
        state.update({"rounds": number, "best": draft | verdict if better else best})
        print(f"round {number}: scored {verdict['score']:g}, {'kept' if better else 'dropped'}")
    print(state.get("best")["text"])
