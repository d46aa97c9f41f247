# Settings that every judge shares. Override one as detectors.NAME.KEY=VALUE; docs/judges.md has more.
model: null  # null: the provider's default here
base_url: null  # null: ANTHROPIC_BASE_URL or OPENAI_BASE_URL, or else the provider's own
api_key_env: null  # the variable that holds the key; null: ANTHROPIC_API_KEY or OPENAI_API_KEY
prompt: taxonomy  # minimal, taxonomy, evidence, or the path of a file
max_tokens: 8192  # for the reply, reasoning included
context_tokens: null  # the model's window; set it for a server that trims long prompts silently
require_python: true  # false: also judge text that doesn't parse as Python, such as bare CUDA
extra: {}  # more fields for each request: +detectors.NAME.extra.temperature=0

concurrency: 8
timeout_s: 600
retries: 3
max_retry_wait_s: 60

cache: true
cache_dir: ${oc.select:cache_dir,null}  # null: the user's cache folder

input_price: null  # per million tokens
output_price: null
batch_price_factor: 1.0  # what a batched token costs, relative to those prices
max_cost: null  # the run stops before a call could take it past this
expected_output_tokens: 1000  # per call, for dry runs

batch: false  # use the provider's batch API
poll_s: 30
requests_file: null  # write the requests here instead of sending them
replies_file: null  # read the replies from here
