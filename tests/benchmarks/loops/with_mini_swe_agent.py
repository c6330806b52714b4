import sys

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

url, model, task = sys.argv[1:]
chat = LitellmModel(model_name=f"openai/{model}", model_kwargs={"api_base": url})
templates = {"system_template": "Carry out the task.", "instance_template": "{{ task }}"}
print(DefaultAgent(chat, LocalEnvironment(), cost_limit=0, **templates).run(task)["submission"])
