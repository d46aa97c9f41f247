import torch
import triton
import triton.language as tl


@triton.jit
def rms_row_pairs(X, G, Y, n_rows, n_cols, eps, COLS: tl.constexpr):
    # two rows per program share one read of the weight
    r = 2 * tl.program_id(0).to(tl.int64) + tl.arange(0, 2)[:, None]
    c = tl.arange(0, COLS)[None, :]
    ok = (r < n_rows) & (c < n_cols)
    x = tl.load(X + r * n_cols + c, mask=ok, other=0.0)
    g = tl.load(G + c, mask=c < n_cols, other=0.0)
    inv = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / n_cols + eps)
    tl.store(Y + r * n_cols + c, x * inv * g, mask=ok)


class Markers:
    """Keeps track of the events placed around a launch."""

    def __init__(self, kind=torch.cuda.Event):
        self.kind, self.open = kind, []

    def around(self, launch):
        self.open = [self.kind(enable_timing=True) for _ in range(2)]
        launch()
        self.open[0].record()
        for _ in range(4):
            launch()
        self.open[1].record()
        self.open[1].synchronize()
        return float(self.open[0].elapsed_time(self.open[1]))


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.markers = Markers()
        self.warps = {}

    def forward(self, x, weight, eps):
        n_rows, n_cols = x.shape
        cols = triton.next_power_of_2(n_cols)
        y = torch.empty_like(x)

        def launch(warps):
            rms_row_pairs[((n_rows + 1) // 2,)](x, weight, y, n_rows, n_cols, eps, COLS=cols, num_warps=warps)

        if cols not in self.warps:
            self.warps[cols] = min((4, 8), key=lambda w: self.markers.around(lambda: launch(w)))
        launch(self.warps[cols])
        return y
