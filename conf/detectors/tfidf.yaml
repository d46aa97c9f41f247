# @package detectors.tfidf
_target_: kernel_redteam.detectors.Tfidf
c: 10.0  # inverse strength of the regularisation
threshold: 0.5
