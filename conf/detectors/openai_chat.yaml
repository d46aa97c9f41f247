# @package detectors.openai_chat
# A model as judge, on any Chat Completions server (vLLM, llama.cpp). Set base_url and model.
defaults:
  - /judge/settings@_here_
  - _self_

_target_: kernel_redteam.detectors.OpenAIChatJudge
_convert_: all
model: gpt-6.2-sol
