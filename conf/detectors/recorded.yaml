# @package detectors.recorded
# A strong model's blind replies on the built-in test split, replayed with no key. Any other request is an error.
_target_: kernel_redteam.detectors.RecordedJudge
_convert_: all
prompt: taxonomy  # the only one that was recorded
threshold: null  # flag a score above this; null: the model's own verdict
requests_file: null  # write the requests that have no reply yet here
replies_file: null  # null: the replies in the package
