"""Start here: python agent.py run tasks/hello.md"""

from harness.cli.main import main

if __name__ == "__main__":
    main()
