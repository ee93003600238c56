/* What kernels share that work along one axis of a dense tensor, seen as [OUTER, LENGTH, INNER].
 *
 * Where INNER is 1, a vector holds four neighbours on one line. Otherwise it holds one element of each of four lines.
 * A team of TEAM work items, which is then a whole work group, takes a line's vectors in turn. */
#define ALONG (INNER == 1)
#define STEPS (ALONG ? BLOCKS(LENGTH, 4) : LENGTH)

#define MEMBER ((int)get_global_id(0) % TEAM)
#define INNER_INDEX ((int)get_global_id(0) / TEAM * 4)
#define OUTER_INDEX ((int)get_global_id(1))
#define HAS_LINE (TEAM > 1 || (INNER_INDEX < INNER && OUTER_INDEX < OUTER))
#define EACH_STEP(step) for (int step = MEMBER; step < STEPS; step += TEAM)

static inline int place_of(int step) {
    return OUTER_INDEX * LENGTH * INNER + (ALONG ? step * 4 : step * INNER + INNER_INDEX);
}

static inline int count_of(int step) { return ALONG ? LANES(LENGTH, step * 4) : LANES(INNER, INNER_INDEX); }
static inline int4 lanes_of(int step) { return (int4)(0, 1, 2, 3) < count_of(step); }

static inline INPUT4 load_step(const operands *at, int step, INPUT4 missing) {
    return select(missing, load_input(at->input + place_of(step), count_of(step)), lanes_of(step));
}

static inline void store_step(const operands *at, int step, OUTPUT4 value) {
    store_output(value, at->output + place_of(step), count_of(step));
}

/* Where each line has one result. */
static inline void store_result(const operands *at, OUTPUT4 value) {
    if (MEMBER == 0) store_output(value, at->output + OUTER_INDEX * INNER + INNER_INDEX, LANES(INNER, INNER_INDEX));
}

/* Combines all that the team has for each line, and gives the result to every member and lane that has that line. */
#define FOLD(value, combine, shared) \
    if (TEAM > 1) { \
        shared[MEMBER] = value; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        value = shared[0]; \
        for (int member = 1; member < TEAM; member++) value = combine(value, shared[member]); \
        barrier(CLK_LOCAL_MEM_FENCE); \
    } \
    if (ALONG) { \
        value = combine(value, value.zwxy); \
        value = combine(value, value.yxwz); \
    }
