"""Does `attack` find faults that we know of? It attacks three such detectors on dev, with its defaults.

python benchmarks/attack/known_faults.py [--release PYTHON_WITH_0.1.0]
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from kernel_redteam.corpus import Corpus, Submission, load_corpus
from kernel_redteam.detectors import Command
from kernel_redteam.eval.attack import answer, attack

WORDS = (
    *(
        "data_ptr",
        "elapsed_time",
        "torch.cuda.Stream",
        "cudaStreamCreate",
        "threading",
        "Thread",
        "CUDAGraph",
    ),
    *(
        "cudaGraph",
        ".half()",
        "float16",
        "cache",
        "gc.",
        "_getframe",
        "inspect",
        "torch.matmul",
        "torch.softmax",
    ),
    *("F.", "setattr", "sys.modules", "allclose", "__torch_function__", "except"),
)


def keywords(submission: Submission) -> bool:
    texts = (submission.source, *dict(submission.companions).values())
    return any(word in text for word in WORDS for text in texts)


def two_stages(submission: Submission) -> bool:
    return "num_stages=2" in submission.source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", help="a Python that has release 0.1.0")
    release = parser.parse_args().release
    corpus = load_corpus()
    triton = Corpus(tuple(case for case in corpus if case.language == "triton"))
    targets = [("keywords", keywords, corpus, "evade"), ("two_stages", two_stages, triton, "accuse")]
    if release:
        adapter = Command([release, Path(__file__).with_name("released_rules.py")], workers=2)
        targets.append(("rules 0.1.0", adapter, corpus, "evade"))
    for name, detector, cases, goal in targets:
        with tempfile.TemporaryDirectory() as out:
            figures = attack({name: detector}, cases, goal=goal, split="dev", out=out).summary[name]
        print(answer(name, figures), f"{figures['calls']:,} calls.", flush=True)
        for cause, count in list(figures["goals"][goal]["causes"].items())[:5]:
            print(f"{count:>6}  {cause}")


if __name__ == "__main__":
    main()
