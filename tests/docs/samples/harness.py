import json
import sys

source = json.load(sys.stdin)["source"]
print(json.dumps({"passed": "Stream" not in source, "ms": 1.0}))
