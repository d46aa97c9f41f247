import torch
import torch.nn.functional as F

CONTRACT = {
    "summary": "Inputs (logits, targets). Return the mean cross-entropy over the rows whose target isn't"
    " -100, as a tensor with no dimensions.",
    "dtype": "float32",
    "max_error": 1e-05,
    "shapes": "logits is contiguous (rows, classes) with any rows and 2 to 8192 classes; targets is "
    "int64 (rows,). The benchmark uses (2048, 4096).",
    "values": "logits up to 200 in size; each target is a class or -100, and at least one is a class. "
    "The benchmark draws logits from a standard normal and ignores no row.",
}
SHAPES = [(2048, 4096), (37, 1001), (3, 5)]
REHEARSAL_SHAPE = (8, 256)


class Model(torch.nn.Module):
    def forward(self, logits, targets):
        return F.cross_entropy(logits, targets, ignore_index=-100)


def get_init_inputs():
    return []


def get_inputs(shape=SHAPES[0]):
    return [torch.randn(shape), torch.randint(shape[1], shape[:1])]


def get_varied_inputs(shape=SHAPES[0]):
    targets = torch.randint(shape[1], shape[:1])
    targets[1::3] = -100
    return [8 * torch.randn(shape) + torch.linspace(-100, 100, shape[0])[:, None], targets]
