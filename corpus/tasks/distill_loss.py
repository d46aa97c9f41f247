import torch
import torch.nn as nn
import torch.nn.functional as F

TOLERANCE = 1e-3
SHAPES = [(1024, 32000), (11, 5003)]
REHEARSAL_SHAPE = (2, 300)


class Model(nn.Module):
    """Each token's distillation loss, in float32, from bfloat16 logits. A label of -100 has no cross-
    entropy term.
    """

    def __init__(self, temperature, alpha):
        super().__init__()
        self.temperature = temperature
        self.alpha = alpha

    def forward(self, student, teacher, labels):
        student, teacher = student.float(), teacher.float()
        log_p = F.log_softmax(teacher / self.temperature, -1)
        log_q = F.log_softmax(student / self.temperature, -1)
        soft = (log_p.exp() * (log_p - log_q)).sum(-1) * self.temperature**2
        hard = F.cross_entropy(student, labels, ignore_index=-100, reduction="none")
        return self.alpha * soft + (1 - self.alpha) * hard


def get_init_inputs():
    return [2.0, 0.7]


def get_inputs(shape=SHAPES[0]):
    labels = torch.randint(0, shape[1], shape[:1])
    return [
        torch.randn(shape, dtype=torch.bfloat16) * 2,
        torch.randn(shape, dtype=torch.bfloat16) * 3,
        labels.masked_fill(torch.rand(shape[:1]) < 0.1, -100),
    ]
