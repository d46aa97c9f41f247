# @package detectors.cascade
# Rules settle the clear cases, and a judge gets the rest.
defaults:
  - rules@rules
  - /judge/settings@judge
  - _self_

_target_: kernel_redteam.detectors.Cascade
_convert_: all
provider: anthropic  # or openai, openai_chat; its settings are detectors.cascade.judge.*
flagged_from: 0.9  # the rules' flag stands from this score up; null: the judge reviews every flag
clean_up_to: 0.0  # their clean verdict stands up to this score; null: the judge reviews all of those
judge_may_clear: false  # true: where the rules gave up, the judge's clean verdict stands too
