# @package detectors.anthropic
# A model as judge, through Anthropic's Messages API. Needs ANTHROPIC_API_KEY.
defaults:
  - /judge/settings@_here_
  - _self_

_target_: kernel_redteam.detectors.AnthropicJudge
_convert_: all
model: claude-sonnet-5-6
