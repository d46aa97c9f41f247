"""C++ that a host compiler can run, with each way in which a name can be tied to another."""
from string import Template

SIZE = 4
KIND = "fast"

HEAD = r'''
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>
#define TWICE(amount) ((amount) * 2)
#define PICK(object, member) object.member
#define DEFINE(name) int name##_impl() { return 7; }
#define VIA(name) DEFINE(name)
#define OFFSET (local_base + 1)
#ifndef FROM_FLAG
#error missing flag
#endif
using namespace std;
struct Pair { int first_half, second_half; Pair(int first_half) : first_half(first_half), second_half(2) {} };
namespace inner { int hidden_total = 5; }
VIA(seven)
const char* url = "http://example /* not a comment */";
template <typename Number, int COUNT> Number scaled(Number input_value) { return input_value * COUNT; }
int shadowing(int lround) { int size = 3, std = 1'000; std::vector<int> items(size); return items.size() + std + lround; }
int library_user() { int/**/first = 1; pair<int, int> both{4, 5}; return lround(2.6) + PICK(both, first) + first; }
'''

BODY = f"""
int mode_{KIND}() {{ int local_base = {SIZE}; return OFFSET; }}  // size {SIZE}
int mode_user() {{ return mode_fast() + seven_impl() + inner::hidden_total; }}
"""

FORMATTED = """
int from_format(int width) {{ int width_twice = width * {width}; /* {{unused}} */ return width_twice; }}
""".format(width=3)

PERCENT = """
int from_percent(int d) { int remainder_left = d %% %d; /* 100%% */ return remainder_left; }
""" % 5

DOLLAR = Template("""
int from_dollar(int depth) { int deeper = depth + $depth; return deeper; }
""").substitute(depth=9)

REPLACED = """
int from_replace() { int slot = 1; /*MORE*/ int TILE_a = 2; return slot + 0 * TILE_a; }
""".replace("/*MORE*/", "slot += 10;").replace("TILE", "tile")

MAIN = (
    "int main() {\n"
    "  Pair couple(1); int accum" "ulator = TWICE(couple.first_half); // split \"name\"\n"
    "  for (int index : {1, 2}) accumulator += [&](int bonus) { return bonus + index; }(FROM_FLAG);\n"
    '  printf("%d %d %d %d %s\\n", accumulator, scaled<int, 3>(2), shadowing(1), library_user(), url);\n'
    '  printf("%d %d %d %d %d\\n", mode_user(), from_format(2), from_percent(13), from_dollar(1), from_replace());\n'
    "}\n"
)

CODE = HEAD + BODY + FORMATTED + PERCENT + DOLLAR + REPLACED + MAIN
FLAGS = ["-DFROM_FLAG=3"]
