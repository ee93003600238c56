"""What the elementwise kernels take for each element. benchmarks/kernel_rates.py measures these."""

from fnmatch import fnmatchcase
from functools import cache

from .timing import Cycles

WALK_BLOCK, WALK_RUN = Cycles(a9=60, a53=50, a72=25, a76=18), Cycles(a9=14, a53=12, a72=6, a76=4)

# fmt: off
ELEMENT_CYCLES = {
    #                                                           a9    a53   a72   a76
    "copy":                                              Cycles(0.28, 0.22, 0.14, 0.09),  # for each byte
    "flip_sign":                                         Cycles(0.35, 0.27, 0.17, 0.09),
    "clamp_bytes *_bool where_8":                        Cycles(0.8,  0.6,  0.25, 0.17),
    "lookup":                                            Cycles(2.6,  1.3,  1.3,  0.59),
    "int_add":                                           Cycles(2,    1.7,  0.68, 0.7),
    "int_mul":                                           Cycles(2.6,  1.9,  1,    0.82),
    "int_prelu":                                         Cycles(4.2,  3,    1.45, 1.07),
    "quantize":                                          Cycles(3.8,  2.2,  1.6,  0.72),
    "dequantize":                                        Cycles(2.3,  1.7,  1.05, 0.84),
    "scale_bytes":                                       Cycles(4,    3,    1.6,  1),
    "rescale_bytes":                                     Cycles(6,    4,    2.4,  1.4),
    "cast":                                              Cycles(42,   40,   15,   10),
    "cast_*":                                            Cycles(8,    6,    3,    1.3),
    "*_f16 *_half":                                      Cycles(1.5,  1,    0.6,  0.3),
    "div_f32":                                           Cycles(12,   6.8,  8.7,  1.8),
    "*_i64 *div_i32 *mod_i32":                           Cycles(6.5,  6,    3,    2),
    "equal_* less_*":                                    Cycles(3,    2.7,  1.1,  0.57),
    "neg_* abs_*":                                       Cycles(1.6,  1.1,  0.66, 0.4),
    "clip":                                              Cycles(2.1,  1.3,  1,    0.4),
    "add_* sub_* mul_* max_* min_* *_i32":               Cycles(2.1,  1.6,  0.89, 0.52),
    "hard_swish_f32":                                    Cycles(3.8,  2.1,  1.8,  0.78),
    "prelu_f32 where_*":                                 Cycles(3.9,  2.8,  1.5,  0.88),
    "gelu_f32":                                          Cycles(16,   7,    4.8,  2.35),
    "exp_f32 sigmoid_f32 silu_f32":                      Cycles(17,   8.3,  5.3,  2.7),
    "gelu_tanh_f32 gated_*":                             Cycles(20,   9.9,  6.5,  3.1),
    "tanh_f32 erf_f32":                                  Cycles(31,   16,   9.4,  5.6),
    "*sqrt_f32 floor_f32 ceil_f32 round_f32 sign_f32":   Cycles(21,   12,   12,   5),
    "*":                                                 Cycles(32,   29,   18,   9),  # a call of the C library
}
# fmt: on


@cache
def element_cycles(kernel: str) -> Cycles:
    """The first row with a pattern that matches the kernel's name."""
    return next(x for row, x in ELEMENT_CYCLES.items() if any(fnmatchcase(kernel, part) for part in row.split()))
