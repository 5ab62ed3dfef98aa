/* The kernels that work on one row. ../scalar.c defines them. */
#include "maps.h"
#include "quantise.h"
#include "recurrences.h"

#define MAP(name, operands) \
    static void map_##name(const edge_map *m) { map(EDGE_##name, *m); }
EDGE_FUNCTION_LIST(MAP)

static void scale(float *y, const float *x, float factor, size_t n)
{
    for (size_t i = 0; i < n; i += EDGE_TILE) {
        vf scaled[PARTS];
        EACH_PART_OF_TILE scaled[part] = load_cut(x + i + at) * factor;
        store_tile(y + i, scaled);
    }
}

static void divide(float *y, const float *x, float divisor, size_t n) { scale(y, x, reciprocal(divisor), n); }

static void rms_norm(float *y, const float *x, const float *weight, size_t n, float epsilon)
{
    vf sums[PARTS] = {0};
    for (size_t i = 0; i < n; i += EDGE_TILE)
        UNROLL for (int part = 0; part < PARTS; part++) {
            vf v = load_cut(x + i + part * LANES);
            sums[part] = vfused(v, v, sums[part]);
        }
    float factor = inverse_rms(add_partial_sums(sums), n, epsilon);
    for (size_t i = 0; i < n; i += EDGE_TILE) {
        vf scaled[PARTS];
        EACH_PART_OF_TILE scaled[part] = load_cut(x + i + at) * factor * load(weight + i + at);
        store_tile(y + i, scaled);
    }
}

static void layer_norm(float *y, const float *x, size_t n, float epsilon)
{
    vf sums[PARTS] = {0}, squares[PARTS] = {0};
    for (size_t i = 0; i < n; i += EDGE_TILE)
        EACH_PART_OF_TILE sums[part] += load_cut(x + i + at);
    float mean = cut(add_partial_sums(sums) * reciprocal((float)n));
    for (size_t i = 0; i < n; i += EDGE_TILE) {
        vf centred[PARTS];
        EACH_PART_OF_TILE centred[part] = vcut(load_cut(x + i + at) - mean);
        EACH_PART_OF_TILE squares[part] = vfused(centred[part], centred[part], squares[part]);
        store_tile(y + i, centred);
    }
    scale(y, y, inverse_rms(add_partial_sums(squares), n, epsilon), n);
}

static void wkv_bonus(float *y, const float *a, const float *b, const float *c, size_t n)
{
    vf sums[PARTS] = {0};
    for (size_t i = 0; i < n; i += EDGE_TILE)
        EACH_PART_OF_TILE sums[part] = vfused(load_cut(a + i + at), load_cut(b + i + at), sums[part]);
    vf dot = splat(cut(add_partial_sums(sums)));
    for (size_t i = 0; i < n; i += EDGE_TILE) {
        EACH_PART_OF_TILE sums[part] = vfused(dot, load_cut(c + i + at), load_cut(y + i + at));
        store_tile(y + i, sums);
    }
}

static void rope(float *x, const float *angles, size_t n)
{
    size_t i = 0, j = n / 2;
    for (; j + LANES <= n; i += LANES, j += LANES) {
        vf a = load_cut(x + i), b = load_cut(x + j), cosine = load(angles + i), sine = load(angles + j);
        store(x + i, vfused(a, cosine, -(b * sine)));
        store(x + j, vfused(a, sine, b * cosine));
    }
    for (; j < n; i++, j++)
        rotate(&x[i], &x[j], angles[i], angles[j]);
}

static void narrow(uint16_t *h, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        vf v = load(x + i);
        v = keep(vmagnitude(v) >= F16_MIN, v);
        store_f16(h + i, vlarger(vsmaller(v, splat(F16_MAX)), splat(-F16_MAX)));
    }
}

static void merge(edge_partial *into, const edge_partial *part, size_t n)
{
    float into_factor, part_factor;
    merge_totals(into, part, &into_factor, &part_factor);
    for (size_t i = 0; i < n; i += LANES)
        store(into->out + i,
              vfused(load_cut(part->out + i), splat(part_factor), load_cut(into->out + i) * into_factor));
}

static float max(const float *x, size_t n)
{
    vf tops[4];
    UNROLL for (int k = 0; k < 4; k++)
        tops[k] = splat(-__builtin_inff());
    size_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        UNROLL for (int k = 0; k < 4; k++)
            tops[k] = vlarger(load_cut(x + i + k * LANES), tops[k]);
    float best = across_max(vlarger(vlarger(tops[0], tops[1]), vlarger(tops[2], tops[3])));
    for (; i < n; i++)
        best = larger(cut(x[i]), best);
    return best;
}

static size_t find(const float *x, size_t n, float least)
{
    size_t i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES) {
        vf top = vlarger(vlarger(load_cut(x + i), load_cut(x + i + LANES)),
                         vlarger(load_cut(x + i + 2 * LANES), load_cut(x + i + 3 * LANES)));
        if (any(top >= least))
            break;
    }
    while (i < n && !(cut(x[i]) >= least))
        i++;
    return i;
}

static void weigh(uint32_t *weights, const float *x, size_t n, float top, float factor)
{
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        vi w = __builtin_convertvector(vpower_of_two((load_cut(x + i) - top) * factor) * WEIGHT_ONE, vi);
        memcpy(weights + i, &w, sizeof w);
    }
    for (; i < n; i++)
        weights[i] = token_weight(x[i], top, factor);
}

/* Adds up the weights modulo 2^32, and their top 16 bits exactly. Together those give the 64-bit total, with lanes of
   only 32 bits. */
static uint64_t mass(const uint32_t *weights, size_t n, uint32_t least)
{
    uint64_t sum = 0;
    size_t i = 0;
    while (i + LANES <= n) {
        vu wrapped = {0}, high = {0};
        for (size_t end = min_size(n, i + 32768); i + LANES <= end; i += LANES) {
            vu w = (vu)load_int(weights + i);
            w &= (vu)(w >= least);
            wrapped += w;
            high += w >> 16;
        }
        sum += ((uint64_t)across_int((vi)high) << 16) + (uint32_t)across_int((vi)(wrapped - (high << 16)));
    }
    for (; i < n; i++)
        sum += weights[i] >= least ? weights[i] : 0;
    return sum;
}

static uint32_t read_lines(const uint8_t *memory, size_t lines)
{
    vi words = {0};
    for (; lines > 0; lines--, memory += EDGE_LINE) {
        prefetch(memory, PREFETCH_DISTANCE);
        UNROLL for (int part = 0; part < PARTS; part++)
            words ^= load_int(memory + part * VECTOR);
    }
    uint32_t result = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++)
        result ^= (uint32_t)words[lane];
    return result;
}

static void use_rows(edge_kernels *kernels)
{
    EDGE_FUNCTION_LIST(USE_MAP)
    use_recurrences(kernels);
    use_quantisers(kernels);
    kernels->scale = scale;
    kernels->rms_norm = rms_norm;
    kernels->layer_norm = layer_norm;
    kernels->wkv_bonus = wkv_bonus;
    kernels->rope = rope;
    kernels->divide = divide;
    kernels->to_f16 = narrow;
    kernels->merge = merge;
    kernels->max = max;
    kernels->find = find;
    kernels->weigh = weigh;
    kernels->mass = mass;
    kernels->read = read_lines;
}
