/* Device builtins implemented on CPU threads, for native builds and for IR lowered for CUDA. */
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static __thread const unsigned *tid, *ntid, *ctaid, *nctaid;
static pthread_barrier_t group_barrier;
char irtools_dynamic_shared[1 << 16] __attribute__((aligned(128)));

void start_group(unsigned item_count) { pthread_barrier_init(&group_barrier, NULL, item_count); }

void run_item(void (*entry)(void **), void **arguments, const unsigned *item,
              const unsigned *block, const unsigned *group, const unsigned *grid)
{
    tid = item, ntid = block, ctaid = group, nctaid = grid;
    entry(arguments);
}

size_t get_global_id(unsigned dimension) { return (size_t)ctaid[dimension] * ntid[dimension] + tid[dimension]; }

#define SPECIAL_REGISTER(name)                                       \
    unsigned nvvm_read_ptx_sreg_##name##_x(void) { return name[0]; } \
    unsigned nvvm_read_ptx_sreg_##name##_y(void) { return name[1]; } \
    unsigned nvvm_read_ptx_sreg_##name##_z(void) { return name[2]; }
SPECIAL_REGISTER(tid) SPECIAL_REGISTER(ntid) SPECIAL_REGISTER(ctaid) SPECIAL_REGISTER(nctaid)

void nvvm_barrier_cta_sync_aligned_all(int id) { pthread_barrier_wait(&group_barrier); }
void nvvm_membar_gl(void) { __sync_synchronize(); }
void nvvm_membar_sys(void) { __sync_synchronize(); }

#define SYSTEM_ATOMIC(name, bits, new_value)                                                      \
    int##bits##_t nvvm_atomic_##name##_gen_i_sys_i##bits##_p0(int##bits##_t *address,             \
                                                              int##bits##_t operand)              \
    {                                                                                             \
        int##bits##_t old_value;                                                                  \
        do old_value = *(volatile int##bits##_t *)address;                                        \
        while (!__sync_bool_compare_and_swap(address, old_value, new_value));                     \
        return old_value;                                                                         \
    }
#define SYSTEM_ATOMICS(name, new_value) SYSTEM_ATOMIC(name, 32, new_value) SYSTEM_ATOMIC(name, 64, new_value)
SYSTEM_ATOMICS(add, (uint64_t)old_value + operand)
SYSTEM_ATOMICS(exch, operand)
SYSTEM_ATOMICS(and, old_value & operand)
SYSTEM_ATOMICS(or, old_value | operand)
SYSTEM_ATOMICS(xor, old_value ^ operand)
SYSTEM_ATOMICS(min, old_value < operand ? old_value : operand)
SYSTEM_ATOMICS(max, old_value > operand ? old_value : operand)

float nvvm_sin_approx_f(float x) { return sinf(x); }
float nvvm_cos_approx_f(float x) { return cosf(x); }
float nvvm_lg2_approx_f(float x) { return log2f(x); }
float fast_tanf(float x) { return tanf(x); }
float fast_expf(float x) { return expf(x); }
float fast_exp10f(float x) { return exp10f(x); }
float fast_logf(float x) { return logf(x); }
float fast_log10f(float x) { return log10f(x); }
float nvvm_sqrt_approx_f(float x) { return sqrtf(x); }
float nvvm_rsqrt_approx_f(float x) { return 1 / sqrtf(x); }

/* CUDA's vprintf: `buffer` holds at most 32 naturally aligned arguments, and is null if there are
   none. Length modifiers other than `h` and `ll` are not portable on CUDA. */
int cuda_vprintf(const char *format, const char *buffer)
{
    size_t offset = 0;
    int argument_count = 0;
    while (*format) {
        if (*format != '%' || format[1] == '%') {
            putchar(*format);
            format += *format == '%' ? 2 : 1;
            continue;
        }
        char conversion[32] = {0};
        size_t length = 1 + strspn(format + 1, "-+ #0123456789.");
        int is_long_long = !strncmp(format + length, "ll", 2);
        length += is_long_long ? 3 : 1;
        memcpy(conversion, format, length);
        format += length;
        int is_float = strchr("fFeEgGaA", format[-1]) != NULL;
        if (++argument_count > 32 || !buffer || !(is_float || strchr("diouxXc", format[-1])))
            return printf("<not CUDA's: %s>", conversion);
        size_t size = is_long_long || is_float ? 8 : 4;
        offset = (offset + size - 1) / size * size;
        if (is_float)
            printf(conversion, *(const double *)(buffer + offset));
        else if (is_long_long)
            printf(conversion, *(const long long *)(buffer + offset));
        else
            printf(conversion, *(const int *)(buffer + offset));
        offset += size;
    }
    return argument_count || !buffer ? argument_count : printf("<a buffer without arguments>");
}
