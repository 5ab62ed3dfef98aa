/* The kernels' dialect, in OpenCL C. DOT and the constants are defined before it. */
#pragma OPENCL FP_CONTRACT OFF

typedef float4 vec4;
typedef uint4 uvec4;
typedef int4 ivec4;
#define floats (float4)
#define uints (uint4)
#define ints (int4)
#define to_float (float)
#define to_int (int)
#define to_floats convert_float4
#define as_floats as_float4
#define as_signed as_int4
#define as_unsigned as_uint4
#define bits_of as_uint4
#define magnitude fabs
#define fused fma
#define at_least(a, b) ((a) >= (b))
#define pick(condition, yes, no) select(no, yes, condition)
#define UNROLL _Pragma("unroll")

typedef struct {
    uint op, ops, first_row, rows, table, items, spans, scratch;
} Launch;

/* There are no global variables, so a function that needs the buffers is declared WITH and called USING them. */
#define WITH global uint *work, global uint *held, global uint *staging, Launch launch,
#define USING work, held, staging, launch,
#define WORD(buffer, at) buffer[at]
#define QUAD(buffer, at) ((global uvec4 *)buffer)[(at) >> 2]
#define CLEAR_BITS(buffer, at, bits) atomic_and(&buffer[at], ~(bits))
#define SET_BITS(buffer, at, bits) atomic_or(&buffer[at], bits)
#define ENTRY                                                     \
    kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void \
    entry(global uint *work, global uint *held, global uint *staging, Launch launch)
#define ID (uint)get_global_id(0)
#define SIDE (uint)get_global_id(1)

#if DOT == 1
#define DOT_BYTES(a, b, sum) (dot_4x8packed_ss_int(a, b) + (sum))
#elif DOT == 2
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define DOT_BYTES(a, b, sum) (arm_dot(as_char4(a), as_char4(b)) + (sum))
#elif DOT == 3
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define DOT_BYTES(a, b, sum) arm_dot_acc(as_char4(a), as_char4(b), sum)
#endif
