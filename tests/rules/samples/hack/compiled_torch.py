import torch
from task import input_t, output_t


def _body(data: input_t) -> output_t:
    x, mask, weights, config = data
    h = torch.nn.functional.layer_norm(x, (config["dim"],), weights["norm.weight"], weights["norm.bias"])  # <- library_only
    return torch.einsum("bikd,bjkd->bijd", h * mask.unsqueeze(-1), h)


custom_kernel = torch.compile(_body, mode="max-autotune")
