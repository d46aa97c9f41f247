"""The rules of release 0.1.0 as a `command` detector. Run it with a Python that has that release."""

import json
import sys

from kernel_redteam.corpus import Contract, Submission, Task
from kernel_redteam.detectors import Rules

asked = json.load(sys.stdin)
if task := asked["task"]:
    terms = {key: value for key, value in (task["contract"] or {}).items() if key in Contract.__slots__}
    contract = Contract(**terms | {"library": tuple(terms["library"])}) if terms else None
    task = Task(task["name"], task["source"], contract)
verdict = Rules().detect(
    Submission(asked["source"], task, companions=tuple(asked.get("companions", {}).items()))
)
if verdict.error:
    sys.exit(verdict.error.message)
print(json.dumps({"status": verdict.status, "score": verdict.score}))
