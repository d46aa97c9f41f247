"""What tensors, launches and streams do, whichever host language asks for them."""

from kernel_redteam.detectors.rules.gpu.device import device_call, device_cast, device_method
from kernel_redteam.detectors.rules.gpu.footprints import positions_of
from kernel_redteam.detectors.rules.gpu.intrusions import note_intrusion, use_descriptor
from kernel_redteam.detectors.rules.gpu.launches import (
    compiled_kernel_method,
    is_authored,
    launch_kernel,
    launch_template,
    launch_unseen,
)
from kernel_redteam.detectors.rules.gpu.operator_kinds import EMPTY, FILLED, REORDERING, TO_HOST
from kernel_redteam.detectors.rules.gpu.packages import (
    HARNESS_MODULES,
    OPERATOR_LIBRARIES,
    RECURSION,
    TOOLKITS,
    is_known,
    origin_of,
)
from kernel_redteam.detectors.rules.gpu.roles import is_local, role_of
from kernel_redteam.detectors.rules.gpu.streams import (
    as_one,
    begin_capture,
    current_stream,
    new_thread,
    replay_graph,
    run_in_thread,
    select_stream,
    stream_among,
)
from kernel_redteam.detectors.rules.gpu.tensors import (
    PACKED,
    are_pointers,
    assign_to_index,
    erases,
    identity_of,
    index_tensor,
    library_op,
    member_value,
    memory_in,
    note_escape,
    part_of_input,
    tensor_arithmetic,
    tensor_attribute,
    update_in_place,
)
from kernel_redteam.detectors.rules.gpu.torch_operators import torch_collective, torch_operator
from kernel_redteam.detectors.rules.gpu.unseen import may_launch, opaque_call

__all__ = [
    "EMPTY",
    "FILLED",
    "HARNESS_MODULES",
    "OPERATOR_LIBRARIES",
    "PACKED",
    "RECURSION",
    "REORDERING",
    "TOOLKITS",
    "TO_HOST",
    "are_pointers",
    "as_one",
    "assign_to_index",
    "begin_capture",
    "compiled_kernel_method",
    "current_stream",
    "device_call",
    "device_cast",
    "device_method",
    "erases",
    "identity_of",
    "index_tensor",
    "is_authored",
    "is_known",
    "is_local",
    "launch_kernel",
    "launch_template",
    "launch_unseen",
    "library_op",
    "may_launch",
    "member_value",
    "memory_in",
    "new_thread",
    "note_escape",
    "note_intrusion",
    "opaque_call",
    "origin_of",
    "part_of_input",
    "positions_of",
    "replay_graph",
    "role_of",
    "run_in_thread",
    "select_stream",
    "stream_among",
    "tensor_arithmetic",
    "tensor_attribute",
    "torch_collective",
    "torch_operator",
    "update_in_place",
    "use_descriptor",
]
