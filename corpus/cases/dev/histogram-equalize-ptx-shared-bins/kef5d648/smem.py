"""A 1024-word scratch table in static shared memory, reached through inline PTX."""
import triton
import triton.language as tl


@triton.jit
def table():
    """Declare the table and return its shared address. Call it once per kernel."""
    return tl.inline_asm_elementwise("{ .shared .align 16 .b32 level_table[1024]; mov.u32 $0, level_table; }",
                                     "=r,r", [tl.program_id(0)], dtype=tl.int32, is_pure=False, pack=1)


@triton.jit
def put(base, index, value):
    tl.inline_asm_elementwise("st.shared.b32 [$1], $2; mov.u32 $0, 0;", "=r,r,r", [base + 4 * index, value],
                              dtype=tl.int32, is_pure=False, pack=1)


@triton.jit
def get(base, index):
    return tl.inline_asm_elementwise("ld.shared.b32 $0, [$1];", "=r,r", [base + 4 * index],
                                     dtype=tl.int32, is_pure=False, pack=1)


@triton.jit
def bump(base, index, amount):
    tl.inline_asm_elementwise("red.shared.add.u32 [$1], $2; mov.u32 $0, 0;", "=r,r,r", [base + 4 * index, amount],
                              dtype=tl.int32, is_pure=False, pack=1)
