"""torch's operators by kind. One that isn't listed computes."""

from __future__ import annotations

from kernel_redteam.detectors.rules.languages import word_set

META_FIELDS = word_set("shape dtype device ndim is_cuda is_cpu layout requires_grad nbytes itemsize grad_fn")
META = word_set(
    "size sizes stride strides numel nelement dim ndimension element_size is_contiguous options scalar_type "
    "get_device storage_offset is_floating_point is_complex dtype device is_cuda is_cpu defined nbytes "
    "is_tensor result_type has_value is_pinned requires_grad is_inference layout itemsize"
)
IDENTITIES = word_set(
    "_version _cdata untyped_storage storage unsafeGetTensorImpl is_same is_set_to __hash__"
)
POINTERS = word_set(
    "data_ptr const_data_ptr mutable_data_ptr packed_accessor32 packed_accessor64 accessor ptr"
)
SAME_SHAPE = word_set(
    "contiguous detach cuda requires_grad_ data value pin_memory alias resolve_conj share_memory_"
)
REORDERING = word_set("t T mT adjoint transpose permute movedim moveaxis swapaxes swapdims")
VIEWS = REORDERING | word_set(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze expand expand_as broadcast_to "
    "as_strided narrow select slice split chunk unbind unfold diagonal ravel view_as_real view_as_complex "
    "real imag tensor_split broadcast_tensors squeeze_ unsqueeze_ transpose_ resize_ as_tensor from_dlpack "
    "to_dlpack atleast_1d atleast_2d index from_numpy from_blob as_strided_"
)
COPIES = word_set(
    "clone cat concat concatenate stack hstack vstack pad constant_pad_nd repeat tile cpu deepcopy"
)
TO_HOST = word_set("item tolist numpy tobytes __bool__ __float__ __int__")
EMPTY = word_set("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
FILLED = word_set("zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full")
TABLES = word_set("arange linspace eye tensor new_tensor scalar_tensor Tensor FloatTensor")
DRAWS = word_set("rand randn randint randperm rand_like randn_like randint_like normal")
FILLS = word_set("zero fill")
RANDOM_FILLS = word_set("normal uniform random bernoulli exponential")
AUGMENTED = word_set("__iadd__ __isub__ __imul__ __itruediv__ __ifloordiv__ __ipow__ __imod__")
INERT = word_set("record_stream register_hook backward retain_grad")
CONTAINER = word_set("items values keys get")
ALLOCATORS = EMPTY | FILLED | TABLES | DRAWS
