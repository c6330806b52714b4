"""A researcher who can only read hands over to a writer who can only write."""


async def main(auto):
    auto.agent("researcher", tools=["list_files", "read_file"])
    auto.agent("writer", tools=["write_file"])

    found = await auto.task(
        "Read the files in notes/ and find the problems that are still open.",
        to="researcher",
        schema={"problems": ["str"]},
    )
    if not found["problems"]:
        print("Nothing is open.")
        return
    listed = "\n".join(f"- {problem}" for problem in found["problems"])
    print(
        await auto.task(f"Write todo.md, the most urgent job first, from:\n{listed}", to="writer")
    )
