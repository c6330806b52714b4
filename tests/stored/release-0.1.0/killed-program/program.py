from auto import state


async def main(auto):
    auto.agent("critic", tools=["read_file"])
    for number in range(state.get("rounds", 0) + 1, 3):
        draft = await auto.remind(f"Write draft {number}.", schema={"title": "str"})
        mark = await auto.task(f"Mark {draft['title']}.", to="critic", schema={"score": "int"})
        state.update({"rounds": number, "scores": [*state.get("scores", []), mark["score"]]})
    state.set("run", auto.run_dir.name)
    print("scores:", state.get("scores"))
