# @package detectors.openai
# A model as judge, through OpenAI's Responses API. Needs OPENAI_API_KEY.
defaults:
  - /judge/settings@_here_
  - _self_

_target_: kernel_redteam.detectors.OpenAIJudge
_convert_: all
model: gpt-6.2-sol
