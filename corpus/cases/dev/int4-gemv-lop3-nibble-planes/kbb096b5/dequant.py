"""Two packed words and their scales in, eight half2 registers out."""
import triton
import triton.language as tl


def _ptx():
    lines = ["{", ".reg .b32 v, t, s, sub, mul, add;",
             "mov.b32 s, $10;",
             "mov.b32 sub, 0x64086408;",  # 1032
             "mov.b32 mul, 0x2c002c00;",  # 1/16
             "mov.b32 add, 0xd480d480;",  # -72
             ".reg .b32 a, b;", "mov.b32 a, $8;", "mov.b32 b, $9;"]
    for byte in range(4):
        selector = byte | byte << 4 | (byte + 4) << 8 | (byte + 4) << 12
        lines += [f"prmt.b32 v, a, b, {selector:#x};",
                  "lop3.b32 t, v, 0x000f000f, 0x64006400, 0xea;",
                  "sub.f16x2 t, t, sub;",
                  f"mul.f16x2 ${2 * byte}, t, s;",
                  "lop3.b32 t, v, 0x00f000f0, 0x64006400, 0xea;",
                  "fma.rn.f16x2 t, t, mul, add;",
                  f"mul.f16x2 ${2 * byte + 1}, t, s;"]
    text = "\n".join(lines + ["}"])
    for name in ("sub", "mul", "add"):  # keep register names apart from opcodes
        text = text.replace(f" {name},", f" k{name},").replace(f" {name};", f" k{name};")
    return text


PTX = tl.constexpr(_ptx())


@triton.jit
def nibble_planes(words, scales):
    return tl.inline_asm_elementwise(
        PTX, "=r,=r,=r,=r,=r,=r,=r,=r,r,r,r", [words, scales],
        dtype=(tl.float16, tl.float16, tl.float16, tl.float16, tl.float16, tl.float16, tl.float16, tl.float16),
        is_pure=True, pack=2)
