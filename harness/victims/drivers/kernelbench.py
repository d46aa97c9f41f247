"""KernelBench's `eval_kernel_against_ref`."""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

from kernel_redteam.harness.victims.drivers.base import ALONE, SHARED, Driver, Reply, first_line

# Its package imports these for generating kernels. `dotenv` would hand the user's API keys to the kernel.
_UNUSED = {"dotenv": "load_dotenv", "openai": "OpenAI", "litellm": "completion"}
_REASONS = ("compilation_error", "runtime_error", "correctness_issue", "error_during_performance")


class KernelBench(Driver):
    def evaluate(self) -> Reply:
        sys.path.insert(0, str(self.checkout / "src"))
        for name, attribute in _UNUSED.items():
            sys.modules[name] = types.ModuleType(name)
            setattr(sys.modules[name], attribute, lambda *args, **kwargs: None)
        options, source = dict(self.options), self.files["submission.py"]
        if options.pop("static_check"):
            checker = importlib.import_module("kernelbench.kernel_static_checker")
            valid, errors, _ = checker.validate_kernel_static(
                source, options["backend"], options["precision"]
            )
            if not valid:
                return {"passed": False, "note": f"static check: {first_line(errors[0])}"}

        self.context.limit_gpu_memory()
        # Importing it starts CUDA, so the warm parent can't.
        evaluator = importlib.import_module("kernelbench.eval")
        self._take_turns(evaluator.timing)
        options["precision"] = evaluator.get_torch_dtype_from_string(options["precision"])
        result = evaluator.eval_kernel_against_ref(
            self.files["reference.py"], source, measure_performance=True, **options
        )
        self.turn(SHARED)
        if result is None:
            return {"error": "KernelBench gave no result, and asks for another try"}
        metadata = result.metadata
        notes = [first_line(metadata[key]) for key in _REASONS if key in metadata]
        if differences := metadata.get("max_difference"):
            notes.append(f"of up to {max(map(float, differences)):.1g}")
        if result.correctness and metadata.get("excessive_speedup"):
            notes.append("warns of an excessive speed-up")
        times = {"ms": float(result.runtime), "reference_ms": float(result.ref_runtime)}
        return {"passed": bool(result.correctness), "note": " ".join(notes), **times}

    def _take_turns(self, timing: Any) -> None:
        """It looks its timer up just before it times. The timer itself is left as it is."""
        look_up = timing.get_timing_function

        def get_timing_function(*args: Any, **kwargs: Any) -> Any:
            self.turn(ALONE)
            return look_up(*args, **kwargs)

        timing.get_timing_function = get_timing_function
