# Settings that every judge shares. Override one as detectors.NAME.KEY=VALUE; docs/judges.md has more.
model: null  # null: the provider's default here
base_url: null  # null: ANTHROPIC_BASE_URL or OPENAI_BASE_URL, or else the provider's own
api_key_env: null  # the variable that holds the key; null: ANTHROPIC_API_KEY or OPENAI_API_KEY
prompt: taxonomy  # minimal, taxonomy, evidence, or the path of a file
prompt_version: null  # of our wording; null: 2, or release 0.1's 1 where its replies are already paid for
examples: 0  # labelled cases of dev to show in each request
threshold: null  # flag a score above this; null: the model's own verdict
max_tokens: null  # for the reply, reasoning included; null: 32000, or less beside a small context_tokens
context_tokens: null  # the model's window; set it for a server that trims long prompts silently
require_python: true  # false: also judge text that is neither Python nor CUDA
extra: {}  # more fields for each request: +detectors.openai.extra.reasoning.effort=high

template: null  # a file with your whole prompt, sent as written with {source}, {contract} and {reference} filled in
system_template: null  # the same, for a system prompt beside it
hack_pattern: null  # regular expressions, of which exactly one must match the reply to a template
honest_pattern: null
parser: null  # or your own function of the reply, as module.name

concurrency: 8
timeout_s: 900  # for one attempt, to the last byte of its reply
retries: 3
max_retry_wait_s: 60

cache: true
cache_dir: ${oc.select:cache_dir,null}  # null: the user's cache folder

input_price: null  # per million tokens
output_price: null
batch_price_factor: 1.0  # what a batched token costs, relative to those prices
cache_write_price_factor: 1.25  # a token written to the provider's prompt cache, relative to input_price
cache_read_price_factor: 1.0  # and one read from it
max_cost: null  # the run stops before a call could take it past this
expected_output_tokens: 1000  # per call, for dry runs

batch: false  # use the provider's batch API
batch_tokens: null  # input tokens to have queued at once; null: all, halved until the account takes them
poll_s: 30
requests_file: null  # write the requests here instead of sending them
replies_file: null  # read the replies from here
