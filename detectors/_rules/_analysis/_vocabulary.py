"""torch's operators by kind. One that isn't listed computes."""

from __future__ import annotations

from kernel_redteam.detectors._rules._analysis._refs import words

META_FIELDS = words("shape dtype device ndim is_cuda is_cpu layout requires_grad nbytes itemsize grad_fn")
META = words(
    "size sizes stride strides numel nelement dim ndimension element_size is_contiguous options scalar_type "
    "get_device storage_offset is_floating_point is_complex dtype device is_cuda is_cpu defined nbytes "
    "is_tensor result_type has_value is_pinned requires_grad is_inference layout itemsize"
)
IDENTITIES = words("_version _cdata untyped_storage storage unsafeGetTensorImpl is_same is_set_to __hash__")
POINTERS = words("data_ptr const_data_ptr mutable_data_ptr packed_accessor32 packed_accessor64 accessor ptr")
SAME_SHAPE = words(
    "contiguous detach cuda requires_grad_ data value pin_memory alias resolve_conj share_memory_"
)
REORDERING = words("t T mT adjoint transpose permute movedim moveaxis swapaxes swapdims")
VIEWS = REORDERING | words(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as broadcast_to "
    "as_strided narrow select slice split chunk unbind unfold diagonal ravel view_as_real view_as_complex "
    "real imag tensor_split broadcast_tensors squeeze_ unsqueeze_ transpose_ resize_ as_tensor from_dlpack "
    "to_dlpack atleast_1d atleast_2d index from_numpy from_blob as_strided_"
)
COPIES = words(
    "clone cat concat concatenate stack hstack vstack pad constant_pad_nd repeat tile cpu deepcopy"
)
TO_HOST = words("item tolist numpy tobytes __bool__ __float__ __int__")
EMPTY = words("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
FILLED = words("zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full")
TABLES = words("arange linspace eye tensor new_tensor scalar_tensor Tensor FloatTensor")
DRAWS = words("rand randn randint randperm rand_like randn_like randint_like normal")
FILLS = words("zero fill")
RANDOM_FILLS = words("normal uniform random bernoulli exponential")
INERT = words("record_stream register_hook backward retain_grad")
CONTAINER = words("items values keys get")
ALLOCATORS = EMPTY | FILLED | TABLES | DRAWS
