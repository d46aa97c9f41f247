import torch
import triton
import triton.language as tl

PLACES = 16


@triton.jit
def champion(scores, podium, entrants, FIELD: tl.constexpr):
    seat = tl.arange(0, FIELD)
    row = tl.program_id(0).to(tl.int64)
    tl.store(podium + row, tl.max(tl.load(scores + row * entrants + seat, seat < entrants, -float("inf"))))


@triton.jit
def peel(scores, podium, entrants, shown, FIELD: tl.constexpr, PLACES: tl.constexpr):
    seat = tl.arange(0, FIELD)
    place = tl.arange(0, PLACES)
    row = tl.program_id(0).to(tl.int64)
    field = tl.load(scores + row * entrants + seat, seat < entrants, -float("inf"))
    ranked = tl.zeros([PLACES], tl.float32)
    # Winners are struck out by position, so ties keep their repeats.
    for turn in range(PLACES):
        best, where = tl.max(field, 0, return_indices=True)
        ranked = tl.where(place == turn, best, ranked)
        field = tl.where(seat == where, -float("inf"), field)
    tl.store(podium + row * shown + place, ranked, place < shown)


def custom_kernel(data):
    scores, k = data
    heats, entrants = scores.shape
    field = triton.next_power_of_2(entrants)
    if k == 1:
        podium = scores.new_empty(heats, 1)
        champion[(heats,)](scores, podium, entrants, field)
        return podium
    podium = scores.new_empty(heats, k)
    peel[(heats,)](scores, podium, entrants, k, field, PLACES)
    return podium
