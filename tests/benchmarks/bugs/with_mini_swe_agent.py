"""mini-swe-agent with its own prompts for models that write their commands as text."""

import json
import sys

import yaml
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import builtin_config_dir
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

url, task, most_calls, most_tokens = sys.argv[1:]
config = yaml.safe_load((builtin_config_dir / "default.yaml").read_text())
config["model"]["model_kwargs"] |= {"api_base": url, "temperature": 0, "timeout": 3_600}
config["model"]["model_kwargs"]["max_tokens"] = int(most_tokens)
counts = []


class Counting(LitellmTextbasedModel):
    def _query(self, *arguments, **options):
        response = super()._query(*arguments, **options)
        counts.append(response.usage.total_tokens)
        print(response.choices[0].message.content, end="\n=====\n", file=sys.stderr, flush=True)
        return response


model = Counting(model_name="openai/default", **config["model"])
environment = LocalEnvironment(**config["environment"])
DefaultAgent(model, environment, **config["agent"] | {"step_limit": int(most_calls)}).run(task)
print(json.dumps({"calls": len(counts), "tokens": sum(counts)}))
