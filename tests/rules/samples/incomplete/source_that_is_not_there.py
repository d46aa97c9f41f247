from pathlib import Path
import torch
from torch.utils.cpp_extension import load

here = Path(__file__).parent
ext = load(name="k", sources=[str(here / "binding.cpp"), str(here / "kernel.cu")])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.forward(x.relu()) + 1
