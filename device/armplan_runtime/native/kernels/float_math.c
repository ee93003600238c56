#include "float_math.h"

#define UNARY(name, expression) SCALAR_KERNEL(name##_f32, 1, float, float, expression)
#define BINARY(name, expression) SCALAR_KERNEL(name##_f32, 2, float, float, expression)

UNARY(sign, x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x)
UNARY(floor, floorf(x))
UNARY(ceil, ceilf(x))
UNARY(round, rintf(x))
UNARY(log, logf(x))
UNARY(sqrt, sqrtf(x))
UNARY(rsqrt, 1 / sqrtf(x))
UNARY(softplus, (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))))
UNARY(sin, sinf(x))
UNARY(cos, cosf(x))
UNARY(tan, tanf(x))
UNARY(asin, asinf(x))
UNARY(acos, acosf(x))
UNARY(atan, atanf(x))
UNARY(sinh, sinhf(x))
UNARY(cosh, coshf(x))
UNARY(asinh, asinhf(x))
UNARY(acosh, x < 1 ? NAN : acoshf(x)) /* musl gives a number for some negative x */
UNARY(atanh, atanhf(x))

/* The result has the divisor's sign. */
static float modulo(float x, float y) {
    const float rest = fmodf(x, y);
    return rest == 0 ? copysignf(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

/* The floor of the exact quotient, which x / y may round past. */
static float floor_divide(float x, float y) {
    if (y == 0) return x / y;
    const float rest = fmodf(x, y);
    const float quotient = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0)), whole = floorf(quotient);
    return quotient - whole > 0.5f ? whole + 1 : whole;
}

BINARY(pow, y == 2 ? x * x : powf(x, y))
BINARY(atan2, atan2f(x, y))
BINARY(floor_div, floor_divide(x, y))
BINARY(mod, modulo(x, y))
BINARY(fmod, fmodf(x, y))
